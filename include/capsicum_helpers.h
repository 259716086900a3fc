/* Common steps before capability mode: capsicum_helpers(3). */
#ifndef ANCHO_CAPSICUM_HELPERS_H
#define ANCHO_CAPSICUM_HELPERS_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capsicum.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAPH_IGNORE_EBADF 1
#define CAPH_READ 2
#define CAPH_WRITE 4
#define CAPH_LOOKUP 8

/* FreeBSD's helpers forgive ENOSYS. This library never returns it, so these forgive nothing. */
#define caph_enter cap_enter
#define caph_enter_casper cap_enter
#define caph_rights_limit cap_rights_limit
#define caph_fcntls_limit cap_fcntls_limit
#define caph_ioctls_limit cap_ioctls_limit

static __inline__ void caph_stream_rights(cap_rights_t *rights, int flags) {
    cap_rights_init(rights, CAP_EVENT, CAP_FCNTL, CAP_FSTAT, CAP_IOCTL, CAP_SEEK);
    if (flags & CAPH_READ)
        cap_rights_set(rights, CAP_READ);
    if (flags & CAPH_WRITE)
        cap_rights_set(rights, CAP_WRITE);
    if (flags & CAPH_LOOKUP)
        cap_rights_set(rights, CAP_LOOKUP);
}

static __inline__ int caph_limit_stream(int fd, int flags) {
    /* What isatty and tcgetattr ask, the latter being TCGETS2 in newer C libraries. */
    static const unsigned long harmless[] = {TCGETS, 0x802c542aUL, TIOCGWINSZ, FIONREAD};
    cap_rights_t rights;
    caph_stream_rights(&rights, flags);
    if (cap_rights_limit(fd, &rights) != 0)
        return errno == EBADF && (flags & CAPH_IGNORE_EBADF) ? 0 : -1;
    if (cap_ioctls_limit(fd, harmless, sizeof harmless / sizeof *harmless) != 0)
        return -1;
    return cap_fcntls_limit(fd, CAP_FCNTL_GETFL);
}

static __inline__ int caph_limit_stdin(void) { return caph_limit_stream(0, CAPH_READ); }
static __inline__ int caph_limit_stdout(void) { return caph_limit_stream(1, CAPH_WRITE); }
static __inline__ int caph_limit_stderr(void) { return caph_limit_stream(2, CAPH_WRITE); }

static __inline__ int caph_limit_stdio(void) {
    int fd;
    for (fd = 0; fd <= 2; fd++)
        if (caph_limit_stream(fd, CAPH_IGNORE_EBADF | (fd == 0 ? CAPH_READ : CAPH_WRITE)) != 0)
            return -1;
    return 0;
}

#ifndef __USE_XOPEN2K
int setenv(const char *name, const char *value, int overwrite);
#endif

static __inline__ void caph_cache_tzdata(void) {
    const time_t epoch = 0;
    /* Without TZ, glibc looks for the file at every call, and falls back to UTC. */
    (void)setenv("TZ", ":/etc/localtime", 0);
    (void)localtime(&epoch);
}

static __inline__ void caph_cache_catpages(void) { (void)!strerror(ENOENT); }

#ifdef __cplusplus
}
#endif

#endif
