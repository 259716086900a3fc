/* Sandboxed programs and their hosts: libcapsicum(3). */
#ifndef ANCHO_LIBCAPSICUM_H
#define ANCHO_LIBCAPSICUM_H

#include <stddef.h>
#include <sys/capsicum.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct lc_fdlist;
struct lc_host;
struct lc_sandbox;

/* Descriptors by name. */

struct lc_fdlist *lc_fdlist_new(void);
struct lc_fdlist *lc_fdlist_dup(const struct lc_fdlist *list);
const struct lc_fdlist *lc_fdlist_global(void);
void lc_fdlist_free(struct lc_fdlist *list);
int lc_fdlist_add(struct lc_fdlist *list, const char *subsystem, const char *class_name,
                  const char *name, int fd);
int lc_fdlist_addcap(struct lc_fdlist *list, const char *subsystem, const char *class_name,
                     const char *name, int fd, uint64_t mask);
int lc_fdlist_append(struct lc_fdlist *target, const struct lc_fdlist *source);
int lc_fdlist_lookup(const struct lc_fdlist *list, const char *subsystem, const char *class_name,
                     const char **name, int *fd, int *position);

/* In the host. */

#define LCH_PERMIT_STDERR 1

int lch_autosandbox_isenabled(const char *service);
int lch_start(const char *path, char *const arguments[], unsigned flags,
              const struct lc_fdlist *list, struct lc_sandbox **sandbox);
int lch_startfd(int program, const char *name, char *const arguments[], unsigned flags,
                const struct lc_fdlist *list, struct lc_sandbox **sandbox);
void lch_settimeout(struct lc_sandbox *sandbox, int milliseconds);
int lch_wait(struct lc_sandbox *sandbox, int *status);
void lch_stop(struct lc_sandbox *sandbox);
int lch_getpid(struct lc_sandbox *sandbox, pid_t *pid);
int lch_getsock(struct lc_sandbox *sandbox, int *fd);
ssize_t lch_send_rights(struct lc_sandbox *sandbox, const void *message, size_t length, int flags,
                        const int *fds, int fd_count);
ssize_t lch_recv_rights(struct lc_sandbox *sandbox, void *buffer, size_t room, int flags, int *fds,
                        int *fd_count);
int lch_rpc_rights(struct lc_sandbox *sandbox, uint32_t operation, const struct iovec *request,
                   int request_count, const int *request_fds, int request_fd_count,
                   const struct iovec *reply, int reply_count, size_t *reply_length,
                   int *reply_fds, int *reply_fd_count);

#define lch_send(sandbox, message, length, flags) \
    lch_send_rights(sandbox, message, length, flags, NULL, 0)
#define lch_recv(sandbox, buffer, room, flags) \
    lch_recv_rights(sandbox, buffer, room, flags, NULL, NULL)
#define lch_rpc(sandbox, operation, request, request_count, reply, reply_count, reply_length) \
    lch_rpc_rights(sandbox, operation, request, request_count, NULL, 0, reply, reply_count,   \
                   reply_length, NULL, NULL)

/* In the sandbox. */

int ld_insandbox(void);
int lcs_get(struct lc_host **host);
int lcs_getsock(struct lc_host *host, int *fd);
ssize_t lcs_send_rights(struct lc_host *host, const void *message, size_t length, int flags,
                        const int *fds, int fd_count);
ssize_t lcs_recv_rights(struct lc_host *host, void *buffer, size_t room, int flags, int *fds,
                        int *fd_count);
int lcs_recvrpc_rights(struct lc_host *host, uint32_t *operation, uint32_t *sequence,
                       unsigned char **buffer, size_t *length, int *fds, int *fd_count);
int lcs_sendrpc_rights(struct lc_host *host, uint32_t operation, uint32_t sequence,
                       const struct iovec *reply, int reply_count, const int *fds, int fd_count);

#define lcs_send(host, message, length, flags) lcs_send_rights(host, message, length, flags, NULL, 0)
#define lcs_recv(host, buffer, room, flags) lcs_recv_rights(host, buffer, room, flags, NULL, NULL)
#define lcs_recvrpc(host, operation, sequence, buffer, length) \
    lcs_recvrpc_rights(host, operation, sequence, buffer, length, NULL, NULL)
#define lcs_sendrpc(host, operation, sequence, reply, reply_count) \
    lcs_sendrpc_rights(host, operation, sequence, reply, reply_count, NULL, 0)

#ifdef __cplusplus
}
#endif

#endif
