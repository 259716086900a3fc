/* Programs that have given things up before they confine themselves. */
#include "check.h"
#include <grp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

static int fd, top;

static void open_things(void) {
    fd = file("file");
    top = folder("top");
    file("top/old");
}

static void confine_and_check(void) {
    char text[9] = "";
    LIMIT(fd, CAP_PREAD);
    OK(cap_enter());
    CHECK(cap_sandboxed());
    HAS_EXACTLY(fd, CAP_PREAD);
    DENIED(write(fd, "x", 1));
    DENIED(fchmod(fd, 0));
    CHECK(pread(fd, text, 8, 0) == 7 && !strcmp(text, "content"));
    CLOSED(unlink("file"));
    CLOSED(kill(getppid(), 0));
    CHECK(unlinkat(top, "../file", 0) == -1);
    OK(raise(SIGURG));
}

static void give_up(int raw, int soft_only) {
    const int resources[] = {RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC};
    for (int i = 0; i < 3; i++) {
        struct rlimit limit = {0, 0};
        if (soft_only)
            getrlimit(resources[i], &limit), limit.rlim_cur = 0;
        OK(raw ? syscall(SYS_setrlimit, resources[i], &limit) : setrlimit(resources[i], &limit));
    }
    FAILS(dup(0), EMFILE);
}

static void works_fully(int soft_only) {
    open_things();
    give_up(0, soft_only);
    confine_and_check();
    OK(unlinkat(top, "old", 0));
    OK(fstat(top, &(struct stat){0}));
    FAILS(openat(top, ".", O_RDONLY), EMFILE);
}

CASE(works_after_setrlimit_to_zero) { works_fully(0); }
CASE(works_after_soft_limits_of_zero) { works_fully(1); }

CASE(works_after_raw_limits_of_zero) {
    int mappable = file("mappable");
    open_things();
    give_up(1, 0);
    confine_and_check();
    CLOSED(unlinkat(top, "old", 0));
    CLOSED(fcntl(top, F_SETFL, O_ASYNC));
    void *page = (void *)OK(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, mappable, 0));
    LIMIT(mappable, CAP_MMAP_R);
    DENIED(mprotect(page, 1, PROT_READ | PROT_EXEC));
}

CASE(works_when_not_dumpable) {
    open_things();
    OK(prctl(PR_SET_DUMPABLE, 0));
    confine_and_check();
    CHECK(prctl(PR_GET_DUMPABLE) == 0);
    OK(fstat(top, &(struct stat){0}));
    DENIED(write(OK(dup(fd)), "x", 1));
}

CASE(works_under_a_debugger) {
    int status;
    open_things();
    pid_t child = IN_CHILD(OK(ptrace(PTRACE_TRACEME, 0, 0, 0)); confine_and_check(); DENIED(dup(fd)));
    while (OK(waitpid(child, &status, 0)) && WIFSTOPPED(status))
        OK(ptrace(PTRACE_CONT, child, 0, 0));
    CHECK(status == 0);
}

CASE(killing_the_monitor_kills_the_program) {
    int status, monitor = 0;
    pid_t child = IN_CHILD({
        char line[256];
        LIMIT(0, CAP_READ);
        for (FILE *self = fopen("/proc/self/status", "r"); fgets(line, sizeof line, self);)
            sscanf(line, "TracerPid: %d", &monitor);
        CHECK(monitor > 1);
        OK(kill(monitor, SIGKILL));
        sleep(20);
    });
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

/* The number or letter that `format` finds in a process's status, or else zero. */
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

static void *returns(void *unused) { return unused; }

/* Having had a thread, a process reports the start of its exit as well as the end, and freeing its
   memory keeps those apart. Its worker makes one traced call for each order. */
static void leave_a_worker(int orders, int farewell) {
    pthread_t thread;
    OK(cap_enter());
    CHECK(!pthread_create(&thread, NULL, returns, NULL) && !pthread_join(thread, NULL));
    IN_CHILD({
        OK(write(orders, &(pid_t){getpid()}, sizeof(pid_t)));
        while (read(orders, &(char){0}, 1) == 1)
            fcntl(orders, F_GETFL);
    });
    OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    OK(mmap(NULL, 64 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
    OK(read(farewell, &(char){0}, 1));
}

CASE(exit_is_seen_when_it_coincides_with_a_call) {
    for (int round = 0; round < 3; round++) {
        int orders[2], farewell[2], status;
        pid_t worker, monitor;
        CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, orders) && !pipe(farewell));
        pid_t child = IN_CHILD(close(orders[0]); close(farewell[1]); leave_a_worker(orders[1], farewell[0]));
        OK(close(orders[1]));
        CHECK(read(orders[0], &worker, sizeof worker) == sizeof worker);
        CHECK((monitor = status_of(child, "TracerPid: %d")) > 1);
        OK(close(farewell[1]));
        /* The monitor has let the exit go on once the process has no memory to show. */
        while (status_of(child, "VmSize: %d"))
            ;
        /* Both reports then reach it with one signal. */
        OK(kill(monitor, SIGSTOP));
        EVENTUALLY(status_of(monitor, "State: %c") == 'T' && status_of(child, "State: %c") == 'Z');
        OK(write(orders[0], "x", 1));
        EVENTUALLY(status_of(worker, "State: %c") == 't');
        OK(kill(monitor, SIGCONT));
        EVENTUALLY(OK(waitpid(child, &status, WNOHANG)));
        CHECK(status == 0 && close(orders[0]) == 0);
    }
}

CASE(drops_root) {
    struct stat status;
    open_things();
    OK(chmod("top/old", 0600));
    OK(chmod("top", 0777));
    LIMIT(fd, CAP_READ);
    OK(cap_enter());
    OK(openat(top, "old", O_RDONLY));
    succeeds(IN_CHILD({
        CHECK(!setgroups(0, NULL) && !setgid(54321) && !setuid(54321));
        FAILS(openat(top, "old", O_RDONLY), EACCES);
        OK(fstat(OK(openat(top, "new", O_WRONLY | O_CREAT, 0600)), &status));
        CHECK(status.st_uid == 54321 && status.st_gid == 54321);
    }));
    OK(openat(top, "old", O_RDONLY));
}
