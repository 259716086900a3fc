/* A compartment's first calls, on the descriptor number that its loader has used. */
#include "check.h"
#include <dlfcn.h>
#include <libcapsicum.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

/* The first free number, with no descriptors but the streams and the channel. */
enum { FIRST = 4 };

/* Runs a case as a compartment and gives its exit code. Its standard input lacks the rights that
   a library has, and its standard output is its program. */
static int run(char *name, int variant) {
    struct lc_sandbox *sandbox;
    struct lc_fdlist *list = lc_fdlist_new();
    int status;
    OK(lc_fdlist_addcap(list, "stdio", "stdin", "", file("file"), CAP_READ | CAP_WRITE));
    OK(lc_fdlist_add(list, "stdio", "stdout", "", OK(open(arguments[0], O_RDONLY))));
    OK(lch_start(arguments[0], (char *[]){"loading", name, (char[]){'0' + variant, 0}, NULL}, LCH_PERMIT_STDERR, list, &sandbox));
    OK(lch_wait(sandbox, &status));
    lch_stop(sandbox);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int variant(void) { return arguments[2][0] - '0'; }

static int memory_at_first(void) {
    CHECK(memfd_create("", 0) == FIRST && write(FIRST, "content", 7) == 7);
    return FIRST;
}

static void can_do_anything(int fd) {
    CHECK(pread(fd, &(char){0}, 1, 0) == 1);
    OK(syscall(SYS_mmap, NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0));
    OK(syscall(SYS_fstat, fd, &(struct stat){0}));
    OK(syscall(SYS_newfstatat, fd, "", &(struct stat){0}, AT_EMPTY_PATH));
}

static void can_only_read(int fd) {
    OK(read(fd, &(char){0}, 1));
    DENIED(pread(fd, &(char){0}, 1, 0));
    DENIED(syscall(SYS_mmap, NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0));
    DENIED(syscall(SYS_fstat, fd, &(struct stat){0}));
    DENIED(syscall(SYS_newfstatat, fd, "", &(struct stat){0}, AT_EMPTY_PATH));
}

CASE(limits_its_own) {
    can_do_anything(memory_at_first());
    LIMIT(FIRST, CAP_READ);
    can_only_read(FIRST);
    OK(close(FIRST));
    can_do_anything(memory_at_first());
}

CASE(limit_holds_on_the_number_of_the_libraries) { CHECK(run("limits_its_own", 0) == 0); }

static void *sleeps(void *unused) { return pause(), unused; }

/* Answers every later request for a filter with success, and installs none. */
static struct sock_filter pretence[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_seccomp, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

enum { NOTHING, THREAD, CHILD, FILTER, OLD_FILTER, HIDING, OTHER_PROGRAM, PRELUDES };

CASE(copies_its_input) {
    struct sock_fprog filter = {4, pretence};
    switch (variant()) {
    case THREAD: CHECK(pthread_create(&(pthread_t){0}, NULL, sleeps, NULL) == 0); break;
    case CHILD: succeeds(IN_CHILD(CHECK(dup(0) == FIRST); can_only_read(FIRST))); break;
    case FILTER: OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter)); break;
    case OLD_FILTER: OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)); break;
    case HIDING: OK(prctl(PR_SET_DUMPABLE, 0)); break;
    case OTHER_PROGRAM: OK(fexecve(1, (char *[]){"loading", "copies_its_input", "0", NULL}, environ));
    }
    CHECK(dup(0) == FIRST);
    can_only_read(FIRST);
}

CASE(limit_holds_there_whatever_came_first) {
    can_do_anything(file("file"));
    for (int prelude = 0; prelude < PRELUDES; prelude++)
        CHECK(run("copies_its_input", prelude) == 0);
}

CASE(makes_an_object) {
    int ends[2];
    cap_rights_t rights, all;
    switch (variant()) {
    case 0: memory_at_first(); break;
    case 1: CHECK(pipe(ends) == 0 && ends[0] == FIRST); break;
    case 2: CHECK(eventfd(0, 0) == FIRST); break;
    case 3: CHECK(inotify_init() == FIRST); break;
    case 4: CHECK(socket(AF_UNIX, SOCK_STREAM, 0) == FIRST);
    }
    CHECK(cap_rights_get(FIRST, &rights) == 0 && cap_rights_get(3, &all) == 0);
    CHECK(cap_rights_contains(&rights, &all));
}

CASE(limit_of_a_library_does_not_cling) {
    for (int kind = 0; kind < 5; kind++)
        CHECK(run("makes_an_object", kind) == 0);
}

/* Opens a path from one of the loader's own `syscall; ret`, as a program can. */
static long open_as_loader(const char *path) {
    const char *code = (const char *)getauxval(AT_BASE);
#ifdef __aarch64__
    register long result __asm__("x0") = AT_FDCWD;
    register const char *second __asm__("x1") = path;
    register long third __asm__("x2") = O_RDONLY, number __asm__("x8") = SYS_openat;
    while (((const unsigned *)code)[0] != 0xd4000001 || ((const unsigned *)code)[1] != 0xd65f03c0)
        code += 4;
    __asm__ volatile("blr %1" : "+r"(result) : "r"(code), "r"(second), "r"(third), "r"(number) : "x30", "memory");
#else
    long result = SYS_openat;
    while (memcmp(code, "\x0f\x05\xc3", 3))
        code++;
    __asm__ volatile("sub $128, %%rsp; call *%1; add $128, %%rsp"
                     : "+a"(result)
                     : "b"(code), "D"(AT_FDCWD), "S"(path), "d"(O_RDONLY)
                     : "rcx", "r11", "memory");
#endif
    return result;
}

CASE(keeps_a_library) {
    Dl_info library;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));
    CHECK(open_as_loader("/etc/passwd") == -ENOENT);
    CHECK(open_as_loader(library.dli_fname) == FIRST);
    CHECK(open_as_loader(library.dli_fname) == FIRST + 1);
    for (int fd = FIRST; fd < FIRST + 2; fd++) {
        can_do_anything(fd);
        DENIED(flock(fd, LOCK_UN));
    }
}

CASE(library_that_stays_open_stays_limited) {
    OK(flock(OK(open(arguments[0], O_RDONLY)), LOCK_UN));
    CHECK(run("keeps_a_library", 0) == 0);
}

CASE(makes_rare_calls) {
    /* The clock of the host. */
    clockid_t foreign = ~getppid() * 8 + 2;
    struct sock_fprog filter = {1, pretence + 3};
    int ends[2], fd = memory_at_first();
    CLOSED(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0));
    DENIED(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0));
    DENIED(syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0));
    DENIED(syscall(SYS_close_range, 50, 60, CLOSE_RANGE_UNSHARE));
    FAILS(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter), EBUSY);
    /* This is FICLONE, for which the kernel would find fault with the number. */
    FAILS(ioctl(fd, 0x40049409, -1), EOPNOTSUPP);
    CLOSED(ioctl(fd, TIOCSTI, "x"));
    CLOSED(socketpair(AF_INET, SOCK_STREAM, 0, ends));
    CLOSED(setpgid(0, getppid()));
    CLOSED(syscall(SYS_clock_getres, foreign, &(struct timespec){0}));
    CLOSED(syscall(SYS_timer_create, foreign, NULL, ends));
    CLOSED(open("file", O_RDONLY));
    CLOSED(stat("file", &(struct stat){0}));
    OK(syscall(SYS_close_range, 50, 60, 0));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    OK(setpgid(0, 0));
    OK(syscall(SYS_clock_getres, CLOCK_MONOTONIC, &(struct timespec){0}));
    OK(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, ends));
}

CASE(rare_calls_are_refused_as_in_any_process) {
    int ends[2];
    FAILS(ioctl(file("file"), 0x40049409, -1), EBADF);
    CHECK(socketpair(AF_INET, SOCK_STREAM, 0, ends) < 0 && errno != ECAPMODE);
    OK(syscall(SYS_clock_getres, ~getppid() * 8 + 2, &(struct timespec){0}));
    OK(syscall(SYS_close_range, 50, 60, CLOSE_RANGE_UNSHARE));
    CHECK(run("makes_rare_calls", 0) == 0);
}

static void *copies(void *unused) {
    for (;;)
        OK(close(OK(dup(0))));
    return unused;
}

static void ignore(int number) { (void)number; }

CASE(loads_under_fire) {
    struct stat status;
    memory_at_first();
    if (variant() & 1)
        umask(0);
    if (variant() & 2)
        CHECK(pthread_create(&(pthread_t){0}, NULL, copies, NULL) == 0);
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 3; i++) {
            OK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1 + round}}, NULL));
            if (i == 0)
                CHECK(fstat(FIRST, &status) == 0 && status.st_size == 7);
            else if (i == 1)
                CLOSED(open("file", O_RDONLY));
            else if (round % 10 == 0)
                CHECK(dlclose((void *)CHECK(dlopen("libresolv.so.2", RTLD_NOW))) == 0);
        }
    }
}

CASE(loading_and_stat_survive_threads_and_signals) {
    for (int variant = 0; variant < 4; variant++)
        CHECK(run("loads_under_fire", variant) == 0);
}

/* Kills for a number that is no call's, as any list of allowed calls does. */
static struct sock_filter allow_list[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JGE, 1000, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};

CASE(hardens_itself) {
    struct stat status;
    memory_at_first();
    OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, allow_list}));
    /* A call that comes while one of these is in `dup` or `close` has to wait. */
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&(pthread_t){0}, NULL, copies, NULL) == 0);
    for (int round = 0; round < 300; round++)
        if (variant())
            CLOSED(open("file", O_RDONLY));
        else
            CHECK(syscall(SYS_newfstatat, FIRST, "", memset(&status, 0, sizeof status), AT_EMPTY_PATH) == 0 && status.st_size == 7);
}

CASE(own_allow_list_sees_no_unknown_call) {
    for (int variant = 0; variant < 2; variant++)
        CHECK(run("hardens_itself", variant) == 0);
}

CASE(program_starts_under_another_listener) {
    CHECK(run("limits_its_own", 0) == 0);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){1, pretence + 3}));
    /* Its loader runs, and can be given no library. */
    CHECK(run("limits_its_own", 0) == 127);
}

CASE(program_is_checked_through_a_bare_reference) {
    struct lc_sandbox *sandbox;
    int status;
    OK(lch_startfd(OK(open(arguments[0], O_PATH)), "", (char *[]){"loading", "limits_its_own", NULL}, 0, NULL, &sandbox));
    CHECK(lch_wait(sandbox, &status) == 0 && status == 0);
    lch_stop(sandbox);
    CHECK(system("echo '#!/bin/true' >script && chmod +x script && ./script") == 0);
    CLOSED(lch_startfd(OK(open("script", O_PATH)), "script", NULL, 0, NULL, &sandbox));
}
