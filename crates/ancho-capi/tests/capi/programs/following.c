/* Where rights go, and where they do not. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

static char buffer[16];

static int read_only(void) {
    int fd = file("file");
    LIMIT(fd, CAP_PREAD);
    return fd;
}

static void is_read_only(int fd) {
    HAS_EXACTLY(fd, CAP_PREAD);
    DENIED(syscall(SYS_write, fd, "x", 1));
    DENIED(fchmod(fd, 0600));
    CHECK(pread(fd, buffer, 9, 0) == 7 && !strcmp(buffer, "content"));
}

static void is_unlimited(int fd) {
    OK(write(fd, "x", 1));
    OK(fchmod(fd, 0600));
}

CASE(follow_every_kind_of_dup) {
    int fd = read_only();
    is_read_only(OK(dup(fd)));
    is_read_only(OK(dup2(fd, 40)));
    is_read_only(OK(dup2(40, 40)));
    is_read_only(OK(dup3(fd, 0, O_CLOEXEC)));
    is_read_only(OK(fcntl(fd, F_DUPFD, 50)));
    is_read_only(OK(fcntl(50, F_DUPFD_CLOEXEC, 50)));
}

CASE(belong_to_one_descriptor) {
    int fd = file("file"), copy = OK(dup(fd)), ends[2];
    LIMIT(copy, CAP_PREAD);
    is_read_only(copy);
    is_unlimited(fd);
    CHECK(lseek(copy, 0, SEEK_CUR) == 1);
    /* Nothing else holds a limited pipe open. */
    OK(pipe(ends));
    LIMIT(ends[1], CAP_WRITE);
    close(ends[1]);
    CHECK(read(ends[0], buffer, 1) == 0);
}

CASE(do_not_cling_to_a_number) {
    int fd = read_only();
    OK(close(fd));
    CHECK(file("other") == fd);
    is_unlimited(fd);
    LIMIT(fd, CAP_READ);
    OK(dup2(file("third"), fd));
    is_unlimited(fd);
    LIMIT(fd, CAP_READ);
    OK(syscall(SYS_close_range, fd, ~0U, 0));
    for (int i = 0; i < 1000; i++) {
        CHECK(open("other", O_RDWR) == fd);
        OK(write(fd, "x", 1));
        LIMIT(fd, CAP_READ);
        close(fd);
    }
}

CASE(follow_fork_and_stay_in_the_child) {
    int fd = read_only(), other = file("other");
    succeeds(IN_CHILD(is_read_only(fd); close(fd); LIMIT(other, CAP_READ)));
    is_read_only(fd);
    is_unlimited(other);
}

CASE(after_exec) {
    is_read_only(20);
    is_unlimited(OK(dup2(file("new"), 3)));
    is_unlimited(OK(fcntl(3, F_DUPFD, 21)));
}

CASE(follow_exec) {
    int fd = read_only();
    OK(dup2(fd, 20));
    OK(dup3(fd, 21, O_CLOEXEC));
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    /* A program that knows nothing of the library is held to them too. */
    OK(dup2(file("other"), 8));
    OK(dup2(fd, 9));
    CHECK(system("echo x >&8") == 0 && system("echo x >&9 2>/dev/null") != 0);
    OK(execl(arguments[0], "self", "after_exec", NULL));
}

static void *accept_one(void *server) {
    int fd = OK(accept(*(int *)server, NULL, NULL));
    HAS_EXACTLY(fd, CAP_ACCEPT, CAP_RECV);
    DENIED(send(fd, "x", 1, 0));
    CHECK(recv(fd, buffer, 9, 0) == 2);
    return NULL;
}

CASE(follow_accept) {
    struct sockaddr_in address;
    pthread_t thread;
    int server = bound(SOCK_STREAM, &address);
    OK(listen(server, 4));
    LIMIT(server, CAP_ACCEPT, CAP_RECV);
    pthread_create(&thread, NULL, accept_one, &server);
    usleep(50000);
    for (int i = 0; i < 2; i++) {
        int client = OK(socket(AF_INET, SOCK_STREAM, 0));
        OK(connect(client, (void *)&address, sizeof address));
        OK(write(client, "hi", 2));
    }
    pthread_join(thread, NULL);
    accept_one(&server);
}

CASE(follow_openat) {
    int top = folder("top");
    folder("top/sub");
    file("top/sub/file");
    LIMIT(top, CAP_LOOKUP, CAP_READ);
    DENIED(openat(top, "..", O_RDONLY));
    int sub = OK(openat(top, "sub", O_RDONLY)), fd = OK(openat(sub, "file", O_RDONLY));
    HAS_EXACTLY(fd, CAP_LOOKUP, CAP_READ);
    DENIED(fchmod(fd, 0));
    DENIED(openat(sub, "file", O_RDWR));
    DENIED(unlinkat(sub, "file", 0));
    OK(access("top/sub/file", R_OK | W_OK));
}

CASE(follow_passing) {
    int pair[2], fd = read_only(), other = file("other");
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    OK(cap_enter());
    OK(send_fd(pair[0], fd));
    OK(send_fd(pair[0], other));
    close(fd);
    is_read_only(OK(receive_fd(pair[1])));
    is_unlimited(OK(receive_fd(pair[1])));
}

static void pass_to_child(int sandboxed) {
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pid_t child = IN_CHILD(OK(sandboxed ? cap_enter() : 0); is_read_only(OK(receive_fd(pair[1]))));
    OK(send_fd(pair[0], read_only()));
    succeeds(child);
}

CASE(follow_passing_between_monitors) { pass_to_child(1); }
CASE(follow_passing_to_a_process_without_a_monitor) { pass_to_child(0); }

CASE(follow_reopening_through_proc) {
    char path[32];
    int fd = file("file");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    OK(open(path, O_RDWR));
    LIMIT(fd, CAP_PREAD);
    DENIED(open(path, O_RDWR));
    HAS_EXACTLY(OK(open(path, O_RDONLY)), CAP_PREAD);
}

/* Each name is of descriptor 20, which the caller or its parent holds. */
static void reopen_by_every_name(int limited, pid_t holder) {
    char other[64], thread[64];
    snprintf(other, sizeof other, "/proc/%d/fd/20", holder);
    snprintf(thread, sizeof thread, "/proc/%d/task/%d/fd/20", holder, holder);
    const char *names[] = {other, thread, "//proc/./self/fd//20", "/dev/fd/../fd/20", "link", "folder/20",
                           "/proc/net/../fd/20", "/proc/thread-self/root/proc/self/fd/20", "/../dev/fd/20"};
    for (unsigned i = 0; i < (holder == getpid() ? sizeof names / sizeof *names : 2); i++) {
        const char *name = names[i];
        long results[] = {open(name, O_RDWR), truncate(name, 7), chmod(name, 0644), chown(name, -1, -1),
                          fchmodat(AT_FDCWD, name, 0644, 0), utimensat(AT_FDCWD, name, NULL, 0)};
        for (unsigned j = 0; j < sizeof results / sizeof *results; j++)
            CHECK(limited ? results[j] == -1 && errno == ENOTCAPABLE : results[j] >= 0);
        close(results[0]);
        int fd = OK(open(name, O_RDONLY));
        if (limited)
            HAS_EXACTLY(fd, CAP_PREAD);
        close(fd);
    }
}

CASE(follow_every_spelling_of_a_name) {
    int list = OK(open("/proc/self/fd", O_RDONLY));
    OK(dup2(file("file"), 20));
    OK(symlink("/dev/fd", "folder"));
    OK(symlink("folder/20", "link"));
    for (int limited = 0; limited < 2; limited++, LIMIT(20, CAP_PREAD)) {
        reopen_by_every_name(limited, getpid());
        succeeds(IN_CHILD(close(20); reopen_by_every_name(limited, getppid())));
        CHECK((openat(list, "20", O_WRONLY) < 0) == limited);
        CHECK((linkat(AT_FDCWD, "link", AT_FDCWD, limited ? "second" : "first", AT_SYMLINK_FOLLOW) < 0) == limited);
    }
    is_read_only(20);
    OK(dup2(OK(open(".", O_RDONLY)), 21));
    OK(lchown("folder/21/file", -1, -1));
    OK(link("folder/21/file", "third"));
    LIMIT(21, CAP_LOOKUP, CAP_READ);
    DENIED(lchown("folder/21/file", -1, -1));
    DENIED(link("folder/21/file", "fourth"));
    /* The file's own name is ambient authority, as on FreeBSD. */
    OK(symlink("file", "plain"));
    is_unlimited(OK(open("plain", O_RDWR)));
}

CASE(cannot_be_shed_by_side_doors) {
    int fd = read_only(), self = OK(syscall(SYS_pidfd_open, getpid(), 0));
    struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {1, &allow};
    FAILS(syscall(SYS_pidfd_getfd, self, fd, 0), ENOSYS);
    FAILS(syscall(SYS_io_uring_setup, 1, (char[120]){0}), ENOSYS);
    FAILS(syscall(SYS_io_setup, 1, &(long){0}), ENOSYS);
    FAILS(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program), EBUSY);
    DENIED(unshare(CLONE_FILES));
    DENIED(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
    DENIED(syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0));
    /* A false claim to the monitor that a copy's number is guarded. */
    int copy = OK(dup(fd));
    OK(syscall(SYS_prctl, 0x616e6368, 3L, (long)copy, 1L, 0L, -1L));
    HAS_EXACTLY(copy, CAP_READ);
    DENIED(write(copy, "x", 1));
    is_read_only(fd);
}

static volatile int racing = 1;
static int contested = 30;
static void *hammer(void *unused) {
    while (racing) {
        int copy = dup(contested);
        (void)!write(contested, "x", 1);
        (void)!write(copy, "x", 1);
        fchmod(contested, 0600);
        close(copy);
    }
    return unused;
}

static void *write_blindly(void *unused) {
    for (; racing; sched_yield())
        (void)!write(contested, "x", 1);
    return unused;
}

CASE(hold_while_threads_race) {
    int decoy = file("decoy"), fd = read_only();
    pthread_t threads[3];
    struct stat status;
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, i ? hammer : write_blindly, NULL);
    for (int i = 0; i < 400 || lseek(decoy, 0, SEEK_CUR) == 0; i++) {
        OK(dup2(i % 2 ? fd : decoy, contested));
        if (i % 3 == 0)
            close(contested);
        if (i % 50 == 0)
            succeeds(IN_CHILD((void)!write(contested, "x", 1)));
    }
    racing = 0;
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    is_read_only(fd);
    CHECK(stat("file", &status) == 0 && (status.st_mode & 0044) != 0);
}

static void ignore(int number) { (void)number; }

CASE(blocking_calls_wait_and_are_interrupted) {
    static char large[1 << 20];
    int pair[2], fd = read_only();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    struct pollfd watched = {pair[0], POLLIN};
    OK(cap_enter());
    CHECK(poll(&watched, 1, 20) == 0);

    sigset_t alarms, none;
    sigemptyset(&none), sigemptyset(&alarms), sigaddset(&alarms, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    ualarm(20000, 20000);
    FAILS(receive_fd(pair[0]), EINTR);
    FAILS(poll(&watched, 1, -1), EINTR);
    sigprocmask(SIG_BLOCK, &alarms, NULL);
    FAILS(ppoll(&watched, 1, NULL, &none), EINTR);
    CHECK(ppoll(&watched, 1, &(struct timespec){0, 50000000}, NULL) == 0);

#ifdef __x86_64__ /* On arm64 the monitor cannot restart this call. */
    /* An ignored signal, which only a traced process notices, interrupts nothing. */
    pid_t brief = IN_CHILD(usleep(10000));
    CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 100) == 0);
    succeeds(brief);
#endif

    pid_t child = IN_CHILD({
        usleep(30000);
        OK(send_fd(pair[1], fd));
        usleep(30000);
        OK(send_fd(pair[1], fd));
        for (long left = 2 * sizeof large; left > 0;)
            left -= CHECK(OK(read(pair[1], large, sizeof large)));
    });
    CHECK(poll(&watched, 1, -1) == 1 && watched.revents == POLLIN);
    is_read_only(OK(receive_fd(pair[0])));
    is_read_only(OK(receive_fd(pair[0])));
    struct iovec halves[] = {{large, sizeof large}, {large, sizeof large}};
    CHECK(sendmsg(pair[0], &(struct msghdr){0, 0, halves, 2}, 0) == 2 * sizeof large);
    succeeds(child);

    OK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
    FAILS(receive_fd(pair[0]), EAGAIN);
}
