/* Programs that the monitor may not look into: after setuid, or PR_SET_DUMPABLE 0. */
#include "check.h"
#include <grp.h>
#include <libcapsicum.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>

static int fd, top, pair[2];

static void open_things(void) {
    fd = file("file");
    top = folder("top");
    OK(chmod("top", 0777));
    OK(fchmod(file("top/old"), 0644));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
}

static void become_nobody(void) { CHECK(!setgroups(0, NULL) && !setgid(54321) && !setuid(54321)); }

static void confine(void) {
    LIMIT(fd, CAP_PREAD);
    OK(cap_enter());
    CHECK(prctl(PR_GET_DUMPABLE) == 0);
}

static void ignore(int number) { (void)number; }

static void waits(void) {
    struct pollfd watched[] = {{pair[0], POLLIN}, {pair[1], POLLIN}};
    fd_set set;
    sigset_t alarms, none;
    CHECK(poll(watched, 2, 5) == 0);
    OK(write(pair[1], "x", 1));
    CHECK(poll(watched, 2, -1) == 1 && watched[0].revents == POLLIN && watched[1].revents == 0);
    FD_ZERO(&set);
    FD_SET(pair[0], &set);
    FD_SET(pair[1], &set);
    CHECK(select(pair[1] + 1, &set, NULL, NULL, NULL) == 1 && FD_ISSET(pair[0], &set) && !FD_ISSET(pair[1], &set));
    OK(read(pair[0], &(char){0}, 1));
    watched[0].fd = fd;
    CHECK(poll(watched, 1, 0) == 1 && watched[0].revents == POLLNVAL);

    sigemptyset(&none), sigemptyset(&alarms), sigaddset(&alarms, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    sigprocmask(SIG_BLOCK, &alarms, NULL);
    raise(SIGALRM);
    FAILS(ppoll(watched + 1, 1, &(struct timespec){60, 0}, &none), EINTR);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &none) && sigismember(&none, SIGALRM) && !sigismember(&none, SIGTERM));
}

static void looks_beneath(void) {
    char text[9] = "";
    struct stat status;
    int lowest = OK(dup(top));
    OK(close(lowest));
    CHECK(openat(top, "old", O_RDONLY) == lowest && read(lowest, text, 8) == 7 && !strcmp(text, "content"));
    CHECK(close(lowest) == 0 && fstatat(top, "old", &status, 0) == 0 && status.st_size == 7);
    CHECK(mkdirat(top, "new", 0700) == 0 && unlinkat(top, "new", AT_REMOVEDIR) == 0);
    DENIED(openat(top, "../file", O_RDONLY));
    FAILS(openat(top, (char *)8, O_RDONLY), EFAULT);
    FAILS(openat(lowest, "old", O_RDONLY), EBADF);
}

static void passes_messages(void) {
    static char sent[100000], received[sizeof sent];
    struct iovec halves[] = {{sent, 1}, {sent + 1, sizeof sent - 1}}, whole = {received, sizeof received};
    OK(send_fd(pair[0], fd));
    int copy = OK(receive_fd(pair[1]));
    HAS_EXACTLY(copy, CAP_PREAD);
    DENIED(write(copy, "x", 1));
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = i % 251;
    CHECK(sendmsg(pair[0], &(struct msghdr){0, 0, halves, 2}, 0) == sizeof sent);
    CHECK(recvmsg(pair[1], &(struct msghdr){0, 0, &whole, 1}, 0) == sizeof sent && !memcmp(sent, received, sizeof sent));
}

static void works(void) {
    confine();
    succeeds(IN_CHILD(waits(); looks_beneath(); passes_messages()));
    waits(), looks_beneath(), passes_messages();
    CHECK(prctl(PR_GET_DUMPABLE) == 0);
}

CASE(every_kind_of_call_works) {
    open_things();
    OK(prctl(PR_SET_DUMPABLE, 0));
    works();
}

CASE(works_if_the_monitor_came_first) {
    open_things();
    LIMIT(fd, CAP_PREAD);
    OK(prctl(PR_SET_DUMPABLE, 0));
    works();
}

CASE(after_setuid) {
    open_things();
    become_nobody();
    works();
}

/* What OpenSSH's child does before it reads from the network. */
CASE(after_chroot_and_limits_of_zero) {
    const int resources[] = {RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC};
    open_things();
    CHECK(!chroot("top") && !chdir("/"));
    become_nobody();
    /* With one in flight, the kernel lets this user send no other under a limit of zero. */
    int queue[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, queue) && send_fd(queue[0], fd) == 1);
    for (int i = 0; i < 3; i++)
        OK(setrlimit(resources[i], &(struct rlimit){0, 0}));
    LIMIT(0);
    confine();
    waits();
    OK(fstatat(top, "old", &(struct stat){0}, 0));
    FAILS(openat(top, "old", O_RDONLY), EMFILE);
    /* The monitor's copy does not keep a socket open. */
    CHECK(close(pair[1]) == 0 && read(pair[0], &(char){0}, 1) == 0);
}

CASE(kept_socket_is_of_no_use_to_the_program) {
    int kept = 64;
    open_things();
    OK(prctl(PR_SET_DUMPABLE, 0));
    FAILS(fcntl(kept, F_GETFD), EBADF);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    CHECK(fcntl(kept, F_GETFD) == FD_CLOEXEC);
    confine();
    succeeds(IN_CHILD(waits(); DENIED(read(kept, &(char){0}, 1)); DENIED(write(kept, "x", 1)); DENIED(shutdown(kept, SHUT_RDWR))));
    OK(close(kept));
    FAILS(fstatat(top, "old", &(struct stat){0}, 0), EPERM);
}

static int can_open_memory(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    int memory = open(path, O_RDONLY);
    return memory >= 0 && close(memory) == 0;
}

CASE(stays_closed_to_its_own_user) {
    int progress[2];
    open_things();
    OK(pipe2(progress, O_NONBLOCK));
    pid_t plain = IN_CHILD(pause());
    CHECK(can_open_memory(plain) && kill(plain, SIGKILL) == 0);
    pid_t child = IN_CHILD({
        OK(prctl(PR_SET_DUMPABLE, 0));
        confine();
        OK(write(progress[1], "x", 1));
        for (int i = 0; i < 20; i++)
            looks_beneath();
        OK(write(progress[1], "x", 1));
        OK(read(pair[0], &(char){0}, 1));
    });
    CHECK(poll(&(struct pollfd){progress[0], POLLIN}, 1, -1) == 1 && read(progress[0], &(char){0}, 1) == 1);
    while (read(progress[0], &(char){0}, 1) != 1)
        CHECK(!can_open_memory(child) && sched_yield() == 0);
    OK(write(pair[1], "x", 1));
    succeeds(child);
}

static char *volatile next_mapping;
static int narrow;

/* Writes the narrow directory's number where the monitor's message has the descriptor to send. The
   kernel does the writing, so an address that is not mapped does no harm. */
static void *substitutes(void *unused) {
    int source = OK(memfd_create("", 0));
    for (OK(write(source, &narrow, sizeof narrow));; sched_yield())
        (void)!pread(source, next_mapping + sizeof(struct msghdr) + sizeof(struct iovec) + CMSG_LEN(0), sizeof narrow, 0);
    return unused;
}

CASE(another_thread_cannot_substitute_a_descriptor) {
    open_things();
    narrow = folder("narrow");
    OK(prctl(PR_SET_DUMPABLE, 0));
    LIMIT(narrow, CAP_LOOKUP, CAP_FSTAT, CAP_SEEK);
    confine();
    CHECK(!pthread_create(&(pthread_t){0}, NULL, substitutes, NULL));
    for (int i = 0; i < 100; i++) {
        next_mapping = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        OK(munmap(next_mapping, 1));
        OK(mkdirat(top, "new", 0700));
        FAILS(fstatat(narrow, "new", &(struct stat){0}, 0), ENOENT);
        OK(unlinkat(top, "new", AT_REMOVEDIR));
    }
}

static void *looks_for_ever(void *unused) {
    for (;;)
        OK(fstatat(top, "old", &(struct stat){0}, 0));
    return unused;
}

CASE(timeout_of_another_thread_still_comes) {
    open_things();
    OK(prctl(PR_SET_DUMPABLE, 0));
    confine();
    CHECK(!pthread_create(&(pthread_t){0}, NULL, looks_for_ever, NULL));
#ifdef __x86_64__ /* On arm64 the monitor cannot restart this call. */
    CHECK(epoll_wait(OK(epoll_create1(0)), &(struct epoll_event){0}, 1, 300) == 0);
#endif
    CHECK(poll(&(struct pollfd){pair[0], POLLIN}, 1, 100) == 0);
    OK(usleep(100000));
}

CASE(job_control_and_death_can_come_at_any_point) {
    int status;
    open_things();
    for (int round = 0; round < 5; round++) {
        pid_t child = IN_CHILD({
            OK(prctl(PR_SET_DUMPABLE, 0));
            confine();
            for (;;)
                looks_beneath(), OK(write(pair[0], "x", 1));
        });
        for (int i = 0; i < 4; i++) {
            CHECK(read(pair[1], (char[64]){0}, 64) > 0);
            CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
            while (recv(pair[1], (char[64]){0}, 64, MSG_DONTWAIT) > 0) {}
            OK(kill(child, SIGCONT));
        }
        CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
        unlinkat(top, "new", AT_REMOVEDIR);
        while (recv(pair[1], (char[64]){0}, 64, MSG_DONTWAIT) > 0) {}
    }
}

CASE(starts_a_compartment) {
    struct lc_sandbox *sandbox;
    int status;
    OK(prctl(PR_SET_DUMPABLE, 0));
    OK(lch_start("/bin/true", NULL, 0, NULL, &sandbox));
    CHECK(lch_wait(sandbox, &status) == 0 && status == 0);
}
