/* Calls that a limit allows do not need the monitor. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/file.h>
#include <sys/prctl.h>

#define CHEAP CAP_PREAD, CAP_FSTAT, CAP_EVENT, CAP_FLOCK, CAP_FSYNC

static int orders[2];

static int status_of(pid_t pid, const char *format) {
    char line[256];
    int value = 0;
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = (FILE *)CHECK(fopen(line, "r"));
    while (fgets(line, sizeof line, status))
        sscanf(line, format, &value);
    fclose(status);
    return value;
}

static void tell_and_wait(int socket) { CHECK(write(socket, "x", 1) == 1 && read(socket, &(char){0}, 1) == 1); }

/* Runs `prepare` in a child, and then uses its descriptor while the monitor is stopped. */
static void works_without_the_monitor(int (*prepare)(void)) {
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, orders));
    pid_t monitor, child = IN_CHILD({
        int fd = prepare();
        struct stat status;
        tell_and_wait(orders[1]);
        CHECK(fstat(fd, &status) == 0 && status.st_size == 7 && lseek(fd, 2, SEEK_SET) == 2);
        CHECK(pread(fd, &(char){0}, 1, 0) == 1 && read(fd, &(char){0}, 1) == 1);
        CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1 && flock(fd, LOCK_SH) == 0 && fsync(fd) == 0);
        tell_and_wait(orders[1]);
        DENIED(pwrite(fd, "x", 1, 0));
        DENIED(fchmod(fd, 0));
    });
    CHECK(close(orders[1]) == 0 && read(orders[0], &(char){0}, 1) == 1);
    CHECK((monitor = status_of(child, "TracerPid: %d")) > 1 && kill(monitor, SIGSTOP) == 0);
    EVENTUALLY(status_of(monitor, "State: %c") == 'T');
    OK(write(orders[0], "x", 1));
    int answered = poll(&(struct pollfd){orders[0], POLLIN}, 1, 20000);
    CHECK(kill(monitor, SIGCONT) == 0 && answered == 1 && write(orders[0], "x", 1) == 1);
    succeeds(child);
}

static int limited(void) {
    int fd = file("file"), other = file("other");
    LIMIT(fd, CHEAP);
    LIMIT(other, CAP_EVENT);
    OK(cap_enter());
    DENIED(fstat(other, &(struct stat){0}));
    DENIED(lseek(other, 0, SEEK_SET));
    return fd;
}

static int copied(void) { return OK(fcntl(limited(), F_DUPFD, 40)); }

static int opened_beneath(void) {
    int top = folder("top");
    file("top/file");
    LIMIT(top, CAP_LOOKUP, CHEAP);
    OK(cap_enter());
    return OK(openat(top, "file", O_RDONLY));
}

static int undumpable(void) { return OK(prctl(PR_SET_DUMPABLE, 0)), copied(); }

static void *sleeps(void *unused) { return pause(), unused; }
static int threaded(void) { return pthread_create(&(pthread_t){0}, NULL, sleeps, NULL), copied(); }

CASE(limited_descriptor_needs_no_monitor) { works_without_the_monitor(limited); }
CASE(its_copy_needs_no_monitor) { works_without_the_monitor(copied); }
CASE(file_beneath_a_directory_needs_no_monitor) { works_without_the_monitor(opened_beneath); }
CASE(undumpable_program_needs_no_monitor) { works_without_the_monitor(undumpable); }
CASE(threaded_program_needs_no_monitor) { works_without_the_monitor(threaded); }

static void is_read_only(int fd) {
    OK(read(fd, &(char){0}, 1));
    DENIED(write(fd, "x", 1));
    DENIED(fstat(fd, &(struct stat){0}));
    DENIED(lseek(fd, 0, SEEK_SET));
    DENIED(fchmod(fd, 0));
    struct pollfd watched = {fd, POLLIN};
    CHECK(poll(&watched, 1, 0) == 1 && watched.revents == POLLNVAL);
}

CASE(limits_hold_on_more_numbers_than_filters_fit) {
    int fd = file("file");
    LIMIT(fd, CAP_READ);
    for (int i = 0; i < 700; i++)
        is_read_only(OK(dup(fd)));
}

/* Gives `action` for `call`. */
static void add_filter(int call, unsigned action) {
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
                                 BPF_STMT(BPF_RET, action), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
}

CASE(program_cannot_fake_a_guard) {
    const int calls[] = {SYS_seccomp, SYS_mmap};
    for (int i = 0; i < 2; i++)
        succeeds(IN_CHILD({
            int fd = file("file");
            LIMIT(file("other"), CAP_READ);
            add_filter(calls[i], SECCOMP_RET_ERRNO);
            LIMIT(fd, CAP_READ);
            is_read_only(fd);
            is_read_only(OK(dup(fd)));
        }));
}

CASE(own_filter_does_not_kill_for_a_copy) {
    int fd = file("file");
    LIMIT(fd, CAP_READ);
    add_filter(SYS_seccomp, SECCOMP_RET_KILL_PROCESS);
    is_read_only(OK(dup(fd)));
}
