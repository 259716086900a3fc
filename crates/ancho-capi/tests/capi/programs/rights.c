/* What each right allows, through raw system calls. */
#include "check.h"
#include <capsicum_helpers.h>
#include <linux/fs.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/uio.h>

static char buffer[4096];
static struct iovec vector = {buffer, 1};
static struct sockaddr_in address;
static socklen_t length = sizeof address;
static int spare, elsewhere;

static int a_file(void) { return file("file"); }
static int a_program(void) { return OK(open("/bin/true", O_RDONLY)); }
static int an_epoll(void) { return OK(epoll_create1(0)); }
static int a_watcher(void) {
    int fd = OK(inotify_init());
    OK(inotify_add_watch(fd, ".", IN_CREATE));
    return fd;
}
static int a_folder(void) {
    int fd = folder("sub");
    file("sub/old");
    OK(symlink("old", "sub/link"));
    return fd;
}
static int a_server(void) {
    int fd = bound(SOCK_STREAM, &address);
    OK(listen(fd, 4));
    OK(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length));
    return fd;
}
static int a_socket(void) {
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    OK(write(pair[1], "x", 1));
    return pair[0];
}
static int a_new_socket(void) {
    bound(SOCK_DGRAM, &address);
    return OK(socket(AF_INET, SOCK_DGRAM, 0));
}

#ifdef __x86_64__
enum { SELECT = SYS_select, EPOLL_WAIT = SYS_epoll_wait };
#else
enum { SELECT = SYS_pselect6, EPOLL_WAIT = SYS_epoll_pwait };
#endif

static long polled(int fd) {
    struct pollfd watched = {fd, POLLIN};
    poll(&watched, 1, 0);
    errno = ENOTCAPABLE;
    return watched.revents == POLLIN ? 0 : watched.revents == POLLNVAL ? -1 : 1 << 30;
}

/* Calls on attributes, flags and labels may fail for the file system's reasons. */
static long judged(long result) { return result == -1 && errno != ENOTCAPABLE ? 0 : result; }

#define EVERYWHERE(X)                                                                          \
    X(CAP_READ, a_file, syscall(SYS_read, fd, buffer, 1))                                      \
    X(CAP_READ, a_file, syscall(SYS_readv, fd, &vector, 1))                                    \
    X(CAP_READ, a_file, syscall(SYS_sendfile, spare, fd, NULL, 1))                             \
    X(CAP_READ, a_file, syscall(SYS_splice, fd, NULL, spare, NULL, 1, 0))                      \
    X(CAP_READ, a_folder, syscall(SYS_getdents64, fd, buffer, sizeof buffer))                  \
    X(CAP_RECV, a_socket, syscall(SYS_recvfrom, fd, buffer, 1, 0, NULL, NULL))                 \
    X(CAP_RECV, a_socket, syscall(SYS_recvmsg, fd, &(struct msghdr){0, 0, &vector, 1}, 0))     \
    X(CAP_WRITE, a_file, syscall(SYS_write, fd, buffer, 1))                                    \
    X(CAP_WRITE, a_file, syscall(SYS_write, fd | 1L << 32, buffer, 1))                         \
    X(CAP_WRITE, a_file, syscall(SYS_writev, fd, &vector, 1))                                  \
    X(CAP_WRITE, a_file, syscall(SYS_pwritev2, fd, &vector, 1, -1L, 0L, 0))                    \
    X(CAP_SEND, a_socket, syscall(SYS_sendto, fd, buffer, 1, 0, NULL, 0))                      \
    X(CAP_SEND, a_socket, syscall(SYS_sendmsg, fd, &(struct msghdr){0, 0, &vector, 1}, 0))     \
    X(CAP_PREAD, a_file, syscall(SYS_pread64, fd, buffer, 1, 0L))                              \
    X(CAP_PWRITE, a_file, syscall(SYS_pwrite64, fd, buffer, 1, 0L))                            \
    X(CAP_SEEK_TELL, a_file, syscall(SYS_lseek, fd, 0L, SEEK_CUR))                             \
    X(CAP_SEEK, a_file, syscall(SYS_lseek, fd, 1L, SEEK_SET))                                  \
    X(CAP_MMAP_R, a_file, syscall(SYS_mmap, 0L, 1L, PROT_READ, MAP_PRIVATE, fd, 0L))           \
    X(CAP_MMAP_RW, a_file, syscall(SYS_mmap, 0L, 1L, PROT_WRITE, MAP_SHARED, fd, 0L))          \
    X(CAP_MMAP_RX, a_program, syscall(SYS_mmap, 0L, 1L, PROT_EXEC, MAP_PRIVATE, fd, 0L))       \
    X(CAP_FEXECVE | CAP_READ, a_program, syscall(SYS_execveat, fd, "", arguments, NULL, AT_EMPTY_PATH)) \
    X(CAP_FSYNC, a_file, syscall(SYS_fdatasync, fd))                                           \
    X(CAP_FTRUNCATE, a_file, syscall(SYS_ftruncate, fd, 0L))                                   \
    X(CAP_FCHFLAGS, a_file, judged(syscall(SYS_ioctl, fd, FS_IOC_SETFLAGS, buffer)))           \
    X(CAP_FCHMOD, a_file, syscall(SYS_fchmod, fd, 0600))                                       \
    X(CAP_FCHOWN, a_file, syscall(SYS_fchown, fd, -1, -1))                                     \
    X(CAP_FCHOWN, a_file, syscall(SYS_fchownat, fd, "", -1, -1, AT_EMPTY_PATH))                \
    X(CAP_FCNTL, a_file, syscall(SYS_fcntl, fd, F_GETFL))                                      \
    X(CAP_FLOCK, a_file, syscall(SYS_flock, fd, LOCK_EX))                                      \
    X(CAP_FLOCK, a_file, syscall(SYS_fcntl, fd, F_SETLK, &(struct flock){F_WRLCK}))            \
    X(CAP_FSTAT, a_file, syscall(SYS_fstat, fd, buffer))                                       \
    X(CAP_FSTAT, a_file, syscall(SYS_newfstatat, fd, "", buffer, AT_EMPTY_PATH))               \
    X(CAP_FSTAT, a_file, syscall(SYS_statx, fd, "", AT_EMPTY_PATH, 0, buffer))                 \
    X(CAP_FSTATFS, a_file, syscall(SYS_fstatfs, fd, buffer))                                   \
    X(CAP_FUTIMES, a_file, syscall(SYS_utimensat, fd, NULL, NULL, 0))                          \
    X(CAP_IOCTL, a_socket, syscall(SYS_ioctl, fd, FIONREAD, buffer))                           \
    X(CAP_LOOKUP, a_folder, syscall(SYS_readlinkat, fd, "link", buffer, 9))                    \
    X(CAP_LOOKUP | CAP_READ, a_folder, syscall(SYS_openat, fd, "old", O_RDONLY))               \
    X(CAP_LOOKUP | CAP_PWRITE, a_folder, syscall(SYS_openat, fd, "old", O_WRONLY))             \
    X(CAP_LOOKUP | CAP_READ | CAP_CREATE, a_folder, syscall(SYS_openat, fd, "new", O_CREAT, 0)) \
    X(CAP_FSTATAT, a_folder, syscall(SYS_newfstatat, fd, "old", buffer, 0))                    \
    X(CAP_FCHMODAT, a_folder, syscall(SYS_fchmodat, fd, "old", 0600))                          \
    X(CAP_FCHOWNAT, a_folder, syscall(SYS_fchownat, fd, "old", -1, -1, 0))                     \
    X(CAP_FUTIMESAT, a_folder, syscall(SYS_utimensat, fd, "old", NULL, 0))                     \
    X(CAP_MKDIRAT, a_folder, syscall(SYS_mkdirat, fd, "new", 0700))                            \
    X(CAP_MKFIFOAT, a_folder, syscall(SYS_mknodat, fd, "new", S_IFIFO, 0))                     \
    X(CAP_MKNODAT, a_folder, syscall(SYS_mknodat, fd, "new", S_IFSOCK, 0))                     \
    X(CAP_LOOKUP | CAP_CREATE, a_folder, syscall(SYS_mknodat, fd, "new", S_IFREG, 0))          \
    X(CAP_SYMLINKAT, a_folder, syscall(SYS_symlinkat, "old", fd, "new"))                       \
    X(CAP_UNLINKAT, a_folder, syscall(SYS_unlinkat, fd, "old", 0))                             \
    X(CAP_LINKAT_SOURCE, a_folder, syscall(SYS_linkat, fd, "old", elsewhere, "new", 0))        \
    X(CAP_LINKAT_TARGET, a_folder, syscall(SYS_linkat, elsewhere, "far", fd, "new", 0))        \
    X(CAP_RENAMEAT_SOURCE, a_folder, syscall(SYS_renameat, fd, "old", elsewhere, "new"))       \
    X(CAP_RENAMEAT_TARGET, a_folder, syscall(SYS_renameat, elsewhere, "far", fd, "new"))       \
    X(CAP_RENAMEAT_TARGET | CAP_UNLINKAT, a_folder, syscall(SYS_renameat, elsewhere, "far", fd, "old")) \
    X(CAP_ACCEPT, a_server, syscall(SYS_accept, fd, NULL, NULL))                               \
    X(CAP_LISTEN, a_server, syscall(SYS_listen, fd, 1))                                        \
    X(CAP_GETPEERNAME, a_socket, syscall(SYS_getpeername, fd, buffer, &length))                \
    X(CAP_GETSOCKNAME, a_socket, syscall(SYS_getsockname, fd, buffer, &length))                \
    X(CAP_GETSOCKOPT, a_socket, syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, buffer, &length)) \
    X(CAP_SETSOCKOPT, a_socket, syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_SNDBUF, buffer, 4)) \
    X(CAP_SHUTDOWN, a_socket, syscall(SYS_shutdown, fd, SHUT_RD))                              \
    X(CAP_EVENT, a_socket, polled(fd))                                                         \
    X(CAP_EVENT, a_socket, syscall(SELECT, fd + 1, &(long[16]){1L << fd}, NULL, NULL, NULL, NULL)) \
    X(CAP_EVENT, a_socket, syscall(SYS_epoll_ctl, an_epoll(), EPOLL_CTL_ADD, fd, buffer))      \
    X(CAP_KQUEUE_CHANGE, an_epoll, syscall(SYS_epoll_ctl, fd, EPOLL_CTL_ADD, spare, buffer))   \
    X(CAP_KQUEUE_EVENT, an_epoll, syscall(EPOLL_WAIT, fd, buffer, 1, 0, NULL))                 \
    X(CAP_EXTATTR_SET, a_file, judged(syscall(SYS_fsetxattr, fd, "user.a", "x", 1L, 0)))       \
    X(CAP_EXTATTR_GET, a_file, judged(syscall(SYS_fgetxattr, fd, "user.a", buffer, 9L)))       \
    X(CAP_EXTATTR_LIST, a_file, judged(syscall(SYS_flistxattr, fd, buffer, 99L)))              \
    X(CAP_EXTATTR_DELETE, a_file, judged(syscall(SYS_fremovexattr, fd, "user.a")))             \
    X(CAP_ACL_GET, a_file, judged(syscall(SYS_fgetxattr, fd, "system.posix_acl_access", buffer, 9L))) \
    X(CAP_ACL_SET, a_file, judged(syscall(SYS_fsetxattr, fd, "system.posix_acl_access", "", 0L, 0))) \
    X(CAP_ACL_DELETE, a_file, judged(syscall(SYS_fremovexattr, fd, "system.posix_acl_access"))) \
    X(CAP_MAC_GET, a_file, judged(syscall(SYS_fgetxattr, fd, "security.a", buffer, 9L)))       \
    X(CAP_MAC_SET, a_file, judged(syscall(SYS_fsetxattr, fd, "security.a", "x", 1L, 0)))       \
    X(CAP_INOTIFY_RM, a_watcher, syscall(SYS_inotify_rm_watch, fd, 1))

#define ONLY_OUTSIDE(X)                                                                        \
    X(CAP_FCHDIR, a_folder, syscall(SYS_fchdir, fd))                                           \
    X(CAP_INOTIFY_ADD, a_watcher, syscall(SYS_inotify_add_watch, fd, "..", IN_CREATE))         \
    X(CAP_BIND, a_new_socket, (address.sin_port = 0, syscall(SYS_bind, fd, &address, length))) \
    X(CAP_CONNECT, a_new_socket, syscall(SYS_connect, fd, &address, length))                   \
    X(CAP_CONNECT | CAP_SEND, a_new_socket, syscall(SYS_sendto, fd, "x", 1L, 0, &address, length))

static void enter_new_folder(void) {
    char name[] = "XXXXXX";
    int ends[2];
    OK(chdir((char *)CHECK(mkdtemp(name))));
    elsewhere = folder("elsewhere");
    file("elsewhere/far");
    OK(pipe(ends));
    spare = ends[1];
}

/* A copy of `fd` with every right but one bit of `needed`, for each bit, and then -1. */
static void copies_lacking(int fd, uint64_t needed, int *copies) {
    for (int bit = 0; bit < 57; bit++)
        if (needed >> bit & 1) {
            cap_rights_t rights;
            CAP_ALL(&rights);
            *copies = OK(dup(fd));
            OK(cap_rights_limit(*copies++, cap_rights_clear(&rights, needed >> 57 << 57 | 1ULL << bit)));
        }
    *copies = -1;
}

/* The call is refused without any one of the rights, also on a copy, and works with just them. */
#define PAIR(needed, make, call)                                      \
    succeeds(IN_CHILD({                                               \
        enter_new_folder();                                           \
        int fd, granted = make(), lacking[8];                         \
        copies_lacking(granted, needed, lacking);                     \
        LIMIT(granted, needed);                                       \
        if (sandboxed)                                                \
            OK(cap_enter());                                          \
        for (int i = 0; (fd = lacking[i]) >= 0; i++) {                \
            DENIED(call);                                             \
            fd = OK(dup(fd));                                         \
            CHECK((call) == -1 && (errno == ENOTCAPABLE || errno == EBADF)); \
        }                                                             \
        fd = granted;                                                 \
        OK(call);                                                     \
    }));

static void pairs(int sandboxed) {
    EVERYWHERE(PAIR)
    if (!sandboxed) {
        ONLY_OUTSIDE(PAIR)
    }
}

CASE(each_right_is_needed_and_enough) { pairs(0); }
CASE(each_right_is_needed_and_enough_in_capability_mode) { pairs(1); }

CASE(sets_behave) {
    cap_rights_t some, more, junk = {{1, 2}};
    CHECK(cap_rights_is_empty(cap_rights_init(&some)) && cap_rights_is_valid(&some));
    CHECK(!cap_rights_is_valid(&junk));
    FAILS(cap_rights_limit(0, &junk), EINVAL);
    FAILS(cap_rights_limit(99, &some), EBADF);
    cap_rights_set(&some, CAP_PREAD, CAP_MAC_GET);
    CHECK(cap_rights_is_set(&some, CAP_READ, CAP_SEEK_TELL, CAP_MAC_GET));
    CHECK(!cap_rights_is_set(&some, CAP_READ, CAP_WRITE));
    cap_rights_merge(cap_rights_init(&more, CAP_WRITE), &some);
    CHECK(cap_rights_contains(&more, &some) && !cap_rights_contains(&some, &more));
    CHECK(cap_rights_is_empty(cap_rights_clear(cap_rights_remove(&more, &some), CAP_WRITE)));
}

CASE(only_shrink) {
    int fd = a_file();
    cap_rights_t rights, all;
    CAP_ALL(&all);
    CHECK(cap_rights_get(fd, &rights) == 0 && cap_rights_contains(&rights, &all));
    LIMIT(fd, CAP_READ, CAP_WRITE);
    LIMIT(fd, CAP_READ);
    DENIED(cap_rights_limit(fd, cap_rights_init(&rights, CAP_READ, CAP_WRITE)));
    HAS_EXACTLY(fd, CAP_READ);
    DENIED(write(fd, "x", 1));
    CHECK(read(fd, buffer, 9) == 7 && !strcmp(buffer, "content"));
}

CASE(fcntls_and_ioctls_narrow) {
    int fd = a_socket(), zero = 0;
    uint32_t fcntls;
    unsigned long commands[257] = {FIONREAD, FIONBIO};
    CHECK(cap_ioctls_get(fd, NULL, 0) == CAP_IOCTLS_ALL);
    FAILS(cap_ioctls_limit(fd, commands, 257), EINVAL);
    OK(cap_ioctls_limit(fd, commands, 2));
    OK(ioctl(fd, FIONBIO, &zero));
    OK(cap_ioctls_limit(fd, commands, 1));
    DENIED(cap_ioctls_limit(fd, commands, 2));
    OK(fcntl(fd, F_SETFL, 0));
    OK(cap_fcntls_limit(fd, CAP_FCNTL_GETFL));
    DENIED(cap_fcntls_limit(fd, CAP_FCNTL_ALL));
    fd = OK(dup(fd));
    CHECK(cap_ioctls_get(fd, commands + 5, 9) == 1 && commands[5] == FIONREAD);
    CHECK(cap_fcntls_get(fd, &fcntls) == 0 && fcntls == CAP_FCNTL_GETFL);
    OK(ioctl(fd, FIONREAD, buffer));
    DENIED(ioctl(fd, FIONBIO, &zero));
    OK(fcntl(fd, F_GETFL));
    DENIED(fcntl(fd, F_SETFL, 0));
    LIMIT(fd, CAP_READ);
    CHECK(cap_ioctls_get(fd, NULL, 0) == 0 && cap_fcntls_get(fd, &fcntls) == 0 && fcntls == 0);
}

CASE(papers_calls_work) {
    int fd = a_file(), copy = OK(cap_new(fd, CAP_READ | CAP_FSTAT | CAP_EVENT));
    HAS_EXACTLY(copy, CAP_READ, CAP_FSTAT, CAP_EVENT);
    DENIED(cap_new(copy, CAP_WRITE));
    OK(write(fd, "x", 1));
    OK(lc_limitfd(fd, CAP_FSTAT));
    DENIED(write(fd, "x", 1));
    CHECK(read(copy, buffer, 9) == 6);
}

CASE(helpers_limit_the_standard_streams) {
    int terminal = OK(posix_openpt(O_RDWR));
    OK(dup2(terminal, 0));
    OK(dup2(terminal, 1));
    OK(caph_limit_stdio());
    caph_cache_tzdata();
    OK(caph_enter());
    CHECK(isatty(1) && puts("hello") >= 0 && fflush(stdout) == 0);
    DENIED(write(0, "x", 1));
    DENIED(read(1, buffer, 1));
    DENIED(ioctl(1, TIOCSWINSZ, buffer));
}

CASE(mapping_cannot_be_made_writable) {
    int fd = a_file();
    for (int limited = 0; limited < 2; limited++) {
        char *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
        if (mprotect(page, 1, PROT_READ | PROT_WRITE) == 0)
            *page = 'A' + limited;
        CHECK(pread(fd, buffer, 1, 0) == 1 && *buffer == 'A');
        LIMIT(fd, CAP_MMAP_R);
    }
}

static char *mapped(int fd) { return (char *)OK(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0)); }

static void *moves_a_page(void *page) {
    for (char *here = page, *there = here + 4096;; here = there, there = page == here ? here + 4096 : page)
        OK(mremap(here, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, there));
}

CASE(mapping_cannot_be_made_executable) {
    const int running = PROT_READ | PROT_EXEC;
    int fd = OK(memfd_create("limited", 0)), other = OK(memfd_create("other", 0));
    OK(mprotect(mapped(fd), 1, running));
    LIMIT(fd, CAP_MMAP_R);
    LIMIT(other, CAP_MMAP_RX);
    char *page = mapped(fd), *plain = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    close(fd);
    DENIED(syscall(SYS_personality, 0x400000));
    for (int inside = 0; inside < 2; inside++, OK(cap_enter())) {
        DENIED(mprotect(page, 1, running));
        DENIED(syscall(SYS_pkey_mprotect, page, 1L, running, -1));
        succeeds(IN_CHILD(DENIED(mprotect(page, 1, running))));
        OK(mprotect(page, 1, PROT_READ | PROT_WRITE));
        OK(mprotect(plain, 1, running));
        OK(mprotect(mapped(other), 1, running));
    }
    /* The first page is either the file's or missing, so no call on it may succeed. */
    OK(mremap(page, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, plain));
    pthread_create(&(pthread_t){0}, NULL, moves_a_page, plain);
    for (int i = 0; i < 100; i++)
        CHECK(mprotect(plain, 1, running) == -1);
}

CASE(appending_cannot_be_undone) {
    int reader = a_file(), fd = OK(open("file", O_WRONLY | O_APPEND));
    LIMIT(fd, CAP_WRITE);
    DENIED(fcntl(fd, F_SETFL, 0));
    DENIED(pwritev2(fd, &vector, 1, -1, 0x20));
    DENIED(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 7));
    DENIED(ftruncate(fd, 0));
    OK(write(fd, "!", 1));
    CHECK(read(reader, buffer, 99) == 8 && !strcmp(buffer, "content!"));
}
