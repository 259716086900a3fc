/* Process descriptors: pdfork(3). */
#ifndef ANCHO_SYS_PROCDESC_H
#define ANCHO_SYS_PROCDESC_H

#include <bits/types/siginfo_t.h>
#include <bits/types/struct_rusage.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PD_DAEMON 1  /* The child lives on when the descriptor is closed. */
#define PD_CLOEXEC 2 /* The descriptor is closed by exec. */

/* For pdrfork, which needs the first two and one of the next two. */
#define RFPROC (1 << 4)
#define RFPROCDESC (1 << 28)
#define RFFDG (1 << 2)   /* The child has a copy of the descriptors. */
#define RFCFDG (1 << 12) /* The child has no descriptors. */
/* These get EOPNOTSUPP. */
#define RFMEM (1 << 5)
#define RFNOWAIT (1 << 6)
#define RFTHREAD (1 << 13)
#define RFSIGSHARE (1 << 14)
#define RFLINUXTHPN (1 << 16)
#define RFSPAWN (-0x7fffffff - 1)

struct __wrusage {
    struct rusage wru_self;     /* The child's use, with that of the children that it waited for. */
    struct rusage wru_children; /* Zero. */
};

pid_t pdfork(int *fd, int flags);
pid_t pdrfork(int *fd, int flags, int sharing);
int pdgetpid(int fd, pid_t *pid);
int pdkill(int fd, int signal_number);
int pdwait(int fd, int *status, int options, struct __wrusage *usage, siginfo_t *information);
pid_t pdwait4(int fd, int *status, int options, struct rusage *usage);

#ifdef __cplusplus
}
#endif

#endif
