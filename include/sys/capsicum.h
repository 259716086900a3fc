/* Capability mode and rights on descriptors: cap_enter(3), cap_rights_limit(3), rights(7). */
#ifndef ANCHO_SYS_CAPSICUM_H
#define ANCHO_SYS_CAPSICUM_H

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/caprights.h>
#include <sys/mman.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The descriptor lacks a right, or a path leaves its directory. */
#define ENOTCAPABLE 193
/* The call names something global, in capability mode. */
#define ECAPMODE 194

/* A right is a bit in one of two words, with a bit that says which word. */
#define CAPRIGHT(word, bit) ((1ULL << (57 + (word))) | (bit))

#define CAP_READ CAPRIGHT(0, 1ULL << 0)
#define CAP_WRITE CAPRIGHT(0, 1ULL << 1)
#define CAP_SEEK_TELL CAPRIGHT(0, 1ULL << 2)
#define CAP_SEEK (CAPRIGHT(0, 1ULL << 3) | CAP_SEEK_TELL)
#define CAP_MMAP CAPRIGHT(0, 1ULL << 4)
#define CAP_MMAP_X (CAPRIGHT(0, 1ULL << 5) | CAP_MMAP | CAP_SEEK)
#define CAP_CREATE CAPRIGHT(0, 1ULL << 6)
#define CAP_FEXECVE CAPRIGHT(0, 1ULL << 7)
#define CAP_FSYNC CAPRIGHT(0, 1ULL << 8)
#define CAP_FTRUNCATE CAPRIGHT(0, 1ULL << 9)
#define CAP_LOOKUP CAPRIGHT(0, 1ULL << 10)
#define CAP_FCHDIR CAPRIGHT(0, 1ULL << 11)
#define CAP_FCHFLAGS CAPRIGHT(0, 1ULL << 12)
#define CAP_FCHMOD CAPRIGHT(0, 1ULL << 13)
#define CAP_FCHOWN CAPRIGHT(0, 1ULL << 14)
#define CAP_FCNTL CAPRIGHT(0, 1ULL << 15)
#define CAP_FLOCK CAPRIGHT(0, 1ULL << 16)
#define CAP_PEELOFF CAPRIGHT(0, 1ULL << 17)
#define CAP_FSTAT CAPRIGHT(0, 1ULL << 18)
#define CAP_FSTATFS CAPRIGHT(0, 1ULL << 19)
#define CAP_FUTIMES CAPRIGHT(0, 1ULL << 20)
#define CAP_LINKAT_SOURCE (CAPRIGHT(0, 1ULL << 21) | CAP_LOOKUP)
#define CAP_LINKAT_TARGET (CAPRIGHT(0, 1ULL << 22) | CAP_LOOKUP)
#define CAP_MKDIRAT (CAPRIGHT(0, 1ULL << 23) | CAP_LOOKUP)
#define CAP_MKFIFOAT (CAPRIGHT(0, 1ULL << 24) | CAP_LOOKUP)
#define CAP_MKNODAT (CAPRIGHT(0, 1ULL << 25) | CAP_LOOKUP)
#define CAP_RENAMEAT_SOURCE (CAPRIGHT(0, 1ULL << 26) | CAP_LOOKUP)
#define CAP_RENAMEAT_TARGET (CAPRIGHT(0, 1ULL << 27) | CAP_LOOKUP)
#define CAP_SYMLINKAT (CAPRIGHT(0, 1ULL << 28) | CAP_LOOKUP)
#define CAP_UNLINKAT (CAPRIGHT(0, 1ULL << 29) | CAP_LOOKUP)
#define CAP_ACCEPT CAPRIGHT(0, 1ULL << 30)
#define CAP_BIND CAPRIGHT(0, 1ULL << 31)
#define CAP_CONNECT CAPRIGHT(0, 1ULL << 32)
#define CAP_GETPEERNAME CAPRIGHT(0, 1ULL << 33)
#define CAP_GETSOCKNAME CAPRIGHT(0, 1ULL << 34)
#define CAP_GETSOCKOPT CAPRIGHT(0, 1ULL << 35)
#define CAP_LISTEN CAPRIGHT(0, 1ULL << 36)
#define CAP_SETSOCKOPT CAPRIGHT(0, 1ULL << 37)
#define CAP_SHUTDOWN CAPRIGHT(0, 1ULL << 38)
#define CAP_BINDAT (CAPRIGHT(0, 1ULL << 39) | CAP_LOOKUP)
#define CAP_CONNECTAT (CAPRIGHT(0, 1ULL << 40) | CAP_LOOKUP)
#define CAP_EVENT CAPRIGHT(0, 1ULL << 41)
#define CAP_KQUEUE_EVENT CAPRIGHT(0, 1ULL << 42)
#define CAP_KQUEUE_CHANGE CAPRIGHT(0, 1ULL << 43)
#define CAP_IOCTL CAPRIGHT(0, 1ULL << 44)
#define CAP_PDGETPID CAPRIGHT(0, 1ULL << 45)
#define CAP_PDWAIT CAPRIGHT(0, 1ULL << 46)
#define CAP_PDKILL CAPRIGHT(0, 1ULL << 47)
#define CAP_EXTATTR_DELETE CAPRIGHT(0, 1ULL << 48)
#define CAP_EXTATTR_GET CAPRIGHT(0, 1ULL << 49)
#define CAP_EXTATTR_LIST CAPRIGHT(0, 1ULL << 50)
#define CAP_EXTATTR_SET CAPRIGHT(0, 1ULL << 51)
#define CAP_ACL_DELETE CAPRIGHT(0, 1ULL << 52)
#define CAP_ACL_GET CAPRIGHT(0, 1ULL << 53)
#define CAP_ACL_SET CAPRIGHT(0, 1ULL << 54)
#define CAP_INOTIFY_ADD CAPRIGHT(0, 1ULL << 55)
#define CAP_INOTIFY_RM CAPRIGHT(0, 1ULL << 56)
#define CAP_MAC_GET CAPRIGHT(1, 1ULL << 0)
#define CAP_MAC_SET CAPRIGHT(1, 1ULL << 1)
#define CAP_ACL_CHECK CAPRIGHT(1, 1ULL << 2)
#define CAP_FCHROOT CAPRIGHT(1, 1ULL << 3)
#define CAP_FSCK CAPRIGHT(1, 1ULL << 4)
#define CAP_FPATHCONF CAPRIGHT(1, 1ULL << 5)
#define CAP_SEM_GETVALUE CAPRIGHT(1, 1ULL << 6)
#define CAP_SEM_POST CAPRIGHT(1, 1ULL << 7)
#define CAP_SEM_WAIT CAPRIGHT(1, 1ULL << 8)
#define CAP_TTYHOOK CAPRIGHT(1, 1ULL << 9)

#define CAP_PREAD (CAP_READ | CAP_SEEK)
#define CAP_PWRITE (CAP_WRITE | CAP_SEEK)
#define CAP_MMAP_R (CAP_MMAP | CAP_SEEK | CAP_READ)
#define CAP_MMAP_W (CAP_MMAP | CAP_SEEK | CAP_WRITE)
#define CAP_MMAP_RW (CAP_MMAP_R | CAP_MMAP_W)
#define CAP_MMAP_RX (CAP_MMAP_R | CAP_MMAP_X)
#define CAP_MMAP_WX (CAP_MMAP_W | CAP_MMAP_X)
#define CAP_MMAP_RWX (CAP_MMAP_RW | CAP_MMAP_X)
#define CAP_RECV (CAP_READ)
#define CAP_SEND (CAP_WRITE)
#define CAP_CHFLAGSAT (CAP_FCHFLAGS | CAP_LOOKUP)
#define CAP_FCHMODAT (CAP_FCHMOD | CAP_LOOKUP)
#define CAP_FCHOWNAT (CAP_FCHOWN | CAP_LOOKUP)
#define CAP_FSTATAT (CAP_FSTAT | CAP_LOOKUP)
#define CAP_FUTIMESAT (CAP_FUTIMES | CAP_LOOKUP)
#define CAP_KQUEUE (CAP_KQUEUE_EVENT | CAP_KQUEUE_CHANGE)
#define CAP_SOCK_CLIENT (CAP_CONNECT | CAP_GETPEERNAME | CAP_GETSOCKNAME | CAP_GETSOCKOPT | CAP_PEELOFF | CAP_READ | CAP_WRITE | CAP_SETSOCKOPT | CAP_SHUTDOWN)
#define CAP_SOCK_SERVER (CAP_ACCEPT | CAP_BIND | CAP_GETPEERNAME | CAP_GETSOCKNAME | CAP_GETSOCKOPT | CAP_LISTEN | CAP_PEELOFF | CAP_READ | CAP_WRITE | CAP_SETSOCKOPT | CAP_SHUTDOWN)

/* Older names. */
#define CAP_POLL_EVENT CAP_EVENT
#define CAP_LINKAT CAP_LINKAT_TARGET
#define CAP_RENAMEAT CAP_RENAMEAT_SOURCE

#define CAP_ALL0 CAPRIGHT(0, (1ULL << 57) - 1)
#define CAP_ALL1 CAPRIGHT(1, (1ULL << 10) - 1)
#define CAP_ALL(set) ((set)->cr_rights[0] = CAP_ALL0, (void)((set)->cr_rights[1] = CAP_ALL1))
#define CAP_NONE(set) \
    ((set)->cr_rights[0] = CAPRIGHT(0, 0), (void)((set)->cr_rights[1] = CAPRIGHT(1, 0)))

#define CAP_FCNTL_GETFL (1U << 3)
#define CAP_FCNTL_SETFL (1U << 4)
#define CAP_FCNTL_GETOWN (1U << 5)
#define CAP_FCNTL_SETOWN (1U << 6)
#define CAP_FCNTL_ALL (CAP_FCNTL_GETFL | CAP_FCNTL_SETFL | CAP_FCNTL_GETOWN | CAP_FCNTL_SETOWN)

#define CAP_IOCTLS_ALL ((ssize_t)(SIZE_MAX >> 1))

typedef unsigned long cap_ioctl_t;

int cap_enter(void);
int cap_getmode(unsigned int *mode);
bool cap_sandboxed(void);

int cap_rights_limit(int fd, const cap_rights_t *rights);
int cap_rights_get(int fd, cap_rights_t *rights);
int cap_fcntls_limit(int fd, uint32_t fcntls);
int cap_fcntls_get(int fd, uint32_t *fcntls);
int cap_ioctls_limit(int fd, const unsigned long *commands, size_t count);
ssize_t cap_ioctls_get(int fd, unsigned long *commands, size_t room);

/* The paper's calls, whose mask is rights joined with |. */
int cap_new(int fd, uint64_t mask);
int lc_limitfd(int fd, uint64_t mask);

bool cap_rights_is_valid(const cap_rights_t *rights);
bool cap_rights_is_empty(const cap_rights_t *rights);
bool cap_rights_contains(const cap_rights_t *big, const cap_rights_t *little);
cap_rights_t *cap_rights_merge(cap_rights_t *target, const cap_rights_t *source);
cap_rights_t *cap_rights_remove(cap_rights_t *target, const cap_rights_t *source);

/* Each takes a set and then any number of rights. */
#define cap_rights_init(...) ancho_rights_change(1, ancho_rights_set, __VA_ARGS__, 0ULL)
#define cap_rights_set(...) ancho_rights_change(0, ancho_rights_set, __VA_ARGS__, 0ULL)
#define cap_rights_clear(...) ancho_rights_change(0, ancho_rights_clear, __VA_ARGS__, 0ULL)
#define cap_rights_is_set(...) ancho_rights_have(__VA_ARGS__, 0ULL)

/* shm_open(SHM_ANON, ...) makes shared memory with no name, in capability mode too. */
#define SHM_ANON ((char *)1)
#define shm_open(name, flags, mode) ancho_shm_open(name, flags, mode)

/* What follows serves the macros above. */

void ancho_rights_set(cap_rights_t *rights, uint64_t right);
void ancho_rights_clear(cap_rights_t *rights, uint64_t right);
bool ancho_rights_has(const cap_rights_t *rights, uint64_t right);
int ancho_shm_anonymous(void);

static __inline__ cap_rights_t *ancho_rights_change(int empty_first,
                                                    void (*change)(cap_rights_t *, uint64_t),
                                                    cap_rights_t *rights, ...) {
    va_list list;
    uint64_t right;
    if (empty_first)
        CAP_NONE(rights);
    va_start(list, rights);
    while ((right = va_arg(list, unsigned long long)) != 0)
        change(rights, right);
    va_end(list);
    return rights;
}

static __inline__ bool ancho_rights_have(const cap_rights_t *rights, ...) {
    va_list list;
    uint64_t right;
    bool all = true;
    va_start(list, rights);
    while ((right = va_arg(list, unsigned long long)) != 0)
        all = all && ancho_rights_has(rights, right);
    va_end(list);
    return all;
}

static __inline__ int ancho_shm_open(const char *name, int flags, mode_t mode) {
    return name == SHM_ANON ? ancho_shm_anonymous() : (shm_open)(name, flags, mode);
}

#ifdef __cplusplus
}
#endif

#endif
