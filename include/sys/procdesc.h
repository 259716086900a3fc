/* Process descriptors: pdfork(3). */
#ifndef ANCHO_SYS_PROCDESC_H
#define ANCHO_SYS_PROCDESC_H

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PD_DAEMON 1  /* The child lives on when the descriptor is closed. */
#define PD_CLOEXEC 2 /* The descriptor is closed by exec. */

struct rusage;

pid_t pdfork(int *fd, int flags);
int pdgetpid(int fd, pid_t *pid);
int pdkill(int fd, int signal_number);
pid_t pdwait4(int fd, int *status, int options, struct rusage *usage);

#ifdef __cplusplus
}
#endif

#endif
