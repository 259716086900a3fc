/* Capability mode. */
#include "check.h"
#include <dirent.h>
#include <linux/netlink.h>
#include <mqueue.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/timex.h>
#include <sys/un.h>
#include <sys/vfs.h>

/* Does each act outside capability mode in a child, and then sees it refused inside. */
static int inside;
#define ACT(call) (inside ? CLOSED(call) : OK(call))
static void outside_then_inside(void (*acts)(void)) {
    succeeds(IN_CHILD(acts()));
    OK(cap_enter());
    inside = 1;
    acts();
}

CASE(is_reported_and_inherited) {
    unsigned mode = 9;
    CHECK(cap_getmode(&mode) == 0 && mode == 0 && !cap_sandboxed());
    OK(cap_enter());
    OK(cap_enter());
    CHECK(cap_getmode(&mode) == 0 && mode == 1);
    FAILS(cap_getmode(NULL), EFAULT);
    succeeds(IN_CHILD(CHECK(cap_sandboxed()); CLOSED(open(".", O_RDONLY))));
    FAILS(wait(NULL), ECHILD);
}

static void *open_when_told(void *pipe) {
    OK(open(".", O_RDONLY));
    OK(write(*(int *)pipe, "", 1));
    OK(read(*(int *)pipe, (char[1]){0}, 1));
    CLOSED(open(".", O_RDONLY));
    OK(fstat(0, &(struct stat){0}));
    return NULL;
}

CASE(covers_threads_that_already_run) {
    int pair[2];
    pthread_t thread;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pthread_create(&thread, NULL, open_when_told, pair);
    OK(read(pair[1], (char[1]){0}, 1));
    OK(cap_enter());
    OK(write(pair[1], "", 1));
    pthread_join(thread, NULL);
}

static void path_acts(void) {
    struct stat status;
    ACT(open("file", O_RDONLY));
    ACT(stat("file", &status));
#ifdef __x86_64__
    ACT(syscall(SYS_open, "file", O_RDONLY));
    ACT(syscall(SYS_stat, "file", &status));
#endif
    ACT(syscall(SYS_statx, AT_FDCWD, "file", 0, 0, (char[256]){0}));
    ACT(fstatat(AT_FDCWD, "", &status, AT_EMPTY_PATH));
    ACT(access("file", R_OK));
    ACT(chmod("file", 0600));
    ACT(truncate("file", 1));
    ACT(statfs(".", &(struct statfs){0}));
    ACT(rename("file", "other"));
    ACT(renameat(AT_FDCWD, "other", AT_FDCWD, "file"));
    ACT(mkdir("new", 0700));
    ACT(rmdir("new"));
    ACT(chdir("."));
    ACT(syscall(SYS_getcwd, (char[4096]){0}, 4096));
}

CASE(closes_paths) {
    int here = folder(".");
    file("file");
    outside_then_inside(path_acts);
    CLOSED(execl("/bin/true", "true", NULL));
    CLOSED(syscall(SYS_name_to_handle_at, here, "file", NULL, NULL, 0));
    CLOSED(syscall(SYS_open_by_handle_at, here, NULL, 0));
    FAILS(fstatat(here, "new", &(struct stat){0}, 0), ENOENT);
}

static pid_t other;
static void process_acts(void) {
    cpu_set_t set;
    ACT(kill(other, 0));
    ACT(syscall(SYS_tgkill, other, other, 0));
    ACT(syscall(SYS_tkill, other, 0));
    ACT(syscall(SYS_pidfd_open, other, 0));
    ACT(prlimit(other, RLIMIT_CORE, NULL, &(struct rlimit){0}));
    ACT(setpriority(PRIO_PROCESS, other, 19));
    ACT(sched_getaffinity(other, sizeof set, &set));
    ACT(getpgid(other));
    ACT(fcntl(0, F_SETOWN, other));
    ACT(syscall(SYS_clock_gettime, ~other << 3 | 2, &(struct timespec){0}));
    OK(kill(getpid(), 0));
    OK(raise(SIGURG));
    OK(sched_getaffinity(0, sizeof set, &set));
}

CASE(closes_processes) {
    int lifeline[2];
    OK(pipe(lifeline));
    other = IN_CHILD(close(lifeline[1]); OK(read(lifeline[0], (char[1]){0}, 1)));
    outside_then_inside(process_acts);
    CLOSED(ptrace(PTRACE_SEIZE, other, 0, 0));
    CLOSED(kill(0, 0));
    close(lifeline[1]);
    succeeds(other);
}

static struct sockaddr_in tcp, udp;
static void address_acts(void) {
    struct sockaddr_in any = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct iovec byte = {"x", 1};
    struct mmsghdr message = {{&udp, sizeof udp, &byte, 1}};
    struct ifreq interface = {.ifr_name = "lo"};
    int stream = OK(socket(AF_INET, SOCK_STREAM, 0)), datagram = OK(socket(AF_INET, SOCK_DGRAM, 0));
    ACT(connect(stream, (void *)&tcp, sizeof tcp));
    ACT(bind(datagram, (void *)&any, sizeof any));
    ACT(sendto(datagram, "x", 1, 0, (void *)&udp, sizeof udp));
    ACT(sendmsg(datagram, &message.msg_hdr, 0));
    ACT(sendmmsg(datagram, &message, 1, 0));
    ACT(listen(OK(socket(AF_INET, SOCK_STREAM, 0)), 1));
    ACT(bind(OK(socket(AF_UNIX, SOCK_STREAM, 0)), (void *)&(struct sockaddr_un){AF_UNIX}, 2));
    ACT(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
    ACT(ioctl(stream, SIOCGIFINDEX, &interface));
}

CASE(closes_addresses) {
    int server = bound(SOCK_STREAM, &tcp), receiver = bound(SOCK_DGRAM, &udp), heard = 0;
    OK(listen(server, 4));
    outside_then_inside(address_acts);
    while (recv(receiver, (char[1]){0}, 1, MSG_DONTWAIT) == 1)
        heard++;
    CHECK(heard == 3);
    OK(listen(server, 8));
    OK(accept(server, NULL, NULL));
}

static void system_acts(void) {
    char name[32];
    snprintf(name, sizeof name, "/ancho-test-%d", getpid());
    long segment = ACT(shmget(IPC_PRIVATE, 4096, 0600));
    ACT(shmctl(segment, IPC_RMID, NULL));
    ACT(shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
    ACT(shm_unlink(name));
    ACT(adjtimex(&(struct timex){0}));
    ACT(syscall(SYS_personality, 0xffffffff));
}

CASE(closes_ipc_and_system_state) {
    outside_then_inside(system_acts);
    const long others[] = {SYS_semget, SYS_msgget, SYS_mq_open, SYS_keyctl, SYS_mount, SYS_chroot,
                           SYS_clock_settime, SYS_sethostname, SYS_bpf, SYS_perf_event_open, SYS_setns,
                           SYS_unshare};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        CLOSED(syscall(others[i], -1L, -1L, -1L, -1L, -1L, -1L));
    CLOSED(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
    CLOSED(ioctl(0, TIOCSTI, "x"));
    FAILS(syscall(SYS_io_uring_setup, 1, (char[120]){0}), ENOSYS);
}

CASE(closes_source_routes_and_line_disciplines) {
    int udp = OK(socket(AF_INET, SOCK_DGRAM, 0)), terminal = OK(posix_openpt(O_RDWR | O_NOCTTY)), discipline = 0;
    const char no_operations[4] = {1, 1, 1, 1};
    OK(setsockopt(udp, SOL_IP, IP_OPTIONS, no_operations, 4));
    OK(ioctl(terminal, TIOCSETD, &discipline));
    OK(cap_enter());
    CLOSED(setsockopt(udp, SOL_IP, IP_OPTIONS, no_operations, 4));
    CLOSED(setsockopt(udp, SOL_IPV6, IPV6_RTHDR, NULL, 0));
    CLOSED(ioctl(terminal, TIOCSETD, &discipline));
    OK(setsockopt(udp, SOL_IP, IP_TTL, &(int){9}, sizeof(int)));
}

CASE(new_udp_socket_hears_nothing) {
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pid_t sender = IN_CHILD(close(pair[0]); while (read(pair[1], &udp, sizeof udp) > 0) {
        udp.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        OK(sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&udp, sizeof udp));
        OK(write(pair[1], "", 1));
    });
    for (int confined = 0; confined < 2; confined++) {
        int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
        FAILS(write(fd, "x", 1), EDESTADDRREQ);
        OK(getsockname(fd, (void *)&udp, &(socklen_t){sizeof udp}));
        OK(write(pair[0], &udp, sizeof udp));
        OK(read(pair[0], (char[1]){0}, 1));
        CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, confined ? 100 : 20000) == !confined);
        OK(cap_enter());
    }
    close(pair[0]);
    succeeds(sender);
}

CASE(at_calls_work_beneath_a_directory) {
    int top = folder("top"), names = 0;
    struct stat status;
    char text[16] = "";
    OK(cap_enter());
    OK(mkdirat(top, "sub/", 0755));
    int fd = OK(openat(top, "sub/a", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && !(fcntl(fd, F_GETFL) & O_NONBLOCK));
    OK(write(fd, "hello", 5));
    OK(renameat(top, "sub/a", top, "b"));
    OK(linkat(top, "b", top, "sub/c", 0));
    OK(symlinkat("../b", top, "sub/link"));
    CHECK(readlinkat(top, "sub/link", text, sizeof text) == 4 && !strcmp(text, "../b"));
    FAILS(readlinkat(top, "b", text, sizeof text), EINVAL);
    CHECK(read(OK(openat(top, "sub/link", O_RDONLY)), text, 9) == 5);
    OK(fchmodat(top, "sub/../b", 0640, 0));
    OK(fchownat(top, "b", getuid(), -1, 0));
    OK(utimensat(top, "b", (struct timespec[]){{5}, {7}}, 0));
    OK(faccessat(top, "b", R_OK, 0));
    OK(mkfifoat(top, "fifo", 0600));
    OK(fstatat(top, "sub/link", &status, 0));
    CHECK(status.st_nlink == 2 && status.st_mtime == 7 && (status.st_mode & 0777) == 0640);
    OK(fstatat(OK(openat(top, "sub", O_PATH)), "link", &status, AT_SYMLINK_NOFOLLOW));
    CHECK(S_ISLNK(status.st_mode));
    OK(unlinkat(top, "sub/c", 0));
    FAILS(unlinkat(top, "sub", AT_REMOVEDIR), ENOTEMPTY);
    for (DIR *list = fdopendir(OK(openat(top, ".", O_RDONLY))); readdir(list);)
        names++;
    CHECK(names == 5);
}

CASE(at_calls_cannot_escape) {
    int top = folder("top"), secret = file("secret");
    struct stat status;
    char *absolute = realpath("secret", NULL);
    const char *ways[] = {"../secret", absolute, "relative", "absolute", "up/secret"};
    OK(symlink("../secret", "top/relative"));
    OK(symlink(absolute, "top/absolute"));
    OK(symlink("..", "top/up"));
    file("top/own");
    for (int i = 0; i < 5; i++)
        OK(openat(top, ways[i], O_RDONLY));
    OK(cap_enter());
    for (int i = 0; i < 5; i++) {
        DENIED(openat(top, ways[i], O_WRONLY | O_TRUNC));
        DENIED(fstatat(top, ways[i], &status, AT_EMPTY_PATH));
        DENIED(fchmodat(top, ways[i], 0, 0));
        DENIED(linkat(top, ways[i], top, "link", AT_SYMLINK_FOLLOW));
    }
    DENIED(fstatat(secret, absolute, &status, AT_EMPTY_PATH));
    DENIED(unlinkat(top, "up/secret", 0));
    DENIED(unlinkat(top, absolute, 0));
    DENIED(mkdirat(top, "..", 0700));
    DENIED(mkdirat(top, "/", 0700));
    DENIED(renameat(top, "own", top, "../secret"));
    CHECK(fstat(secret, &status) == 0 && status.st_size == 7 && status.st_nlink == 1);
}

CASE(bad_flags_get_the_answers_of_the_kernel) {
    const int unknown = 1 << 30;
    int top = folder("top"), fd = file("top/file");
    for (int confined = 0; confined < 2; confined++, LIMIT(fd, CAP_READ), OK(cap_enter())) {
        FAILS(fstatat(top, "file", &(struct stat){0}, unknown), EINVAL);
        FAILS(fchownat(top, "file", -1, -1, unknown), EINVAL);
        FAILS(utimensat(top, "file", NULL, unknown), EINVAL);
        FAILS(linkat(top, "file", top, "link", unknown), EINVAL);
        OK(faccessat(top, "file", R_OK, AT_EACCESS));
        OK(openat(top, "file", O_RDONLY | 1 << 29));
        OK(syscall(SYS_openat2, top, "file", (uint64_t[4]){O_RDONLY}, 32));
        FAILS(syscall(SYS_openat2, top, "file", (uint64_t[4]){O_RDONLY, 0, 0, 1}, 32), E2BIG);
        FAILS(syscall(SYS_openat2, top, "file", (uint64_t[3]){O_RDONLY, 0600}, 24), EINVAL);
        FAILS(syscall(SYS_openat2, top, "file", (uint64_t[3]){1ULL << 62}, 24), EINVAL);
        FAILS(ppoll(&(struct pollfd){top, POLLIN}, 1, &(struct timespec){0, 1000000000}, NULL), EINVAL);
    }
}

CASE(proc_is_closed_beneath_a_directory) {
    int root = OK(open("/", O_RDONLY));
    OK(openat(root, "proc/self/status", O_RDONLY));
    OK(cap_enter());
    OK(openat(root, "dev/null", O_RDONLY));
    DENIED(openat(root, "proc/self/status", O_RDONLY));
    CHECK(openat(root, "proc/self/fd/0", O_RDONLY) == -1);
}

CASE(directory_received_later_works) {
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pid_t child = IN_CHILD(OK(cap_enter()); OK(write(pair[1], "", 1));
                           OK(openat(OK(receive_fd(pair[1])), "file", O_RDONLY)));
    close(pair[1]);
    OK(read(pair[0], (char[1]){0}, 1));
    int later = folder("later");
    file("later/file");
    OK(send_fd(pair[0], later));
    succeeds(child);
}

static char contested[16] = "./inner";
static void *flip_path(void *unused) {
    // It yields on each path in turn, so that one processor is enough to see both.
    for (unsigned turn = 0;; sched_yield())
        for (int i = 0; i < 999; i++)
            memcpy(contested, turn++ % 2 ? "../outer" : "./inner", 8), __sync_synchronize();
    return unused;
}

CASE(racing_a_path_never_escapes) {
    int top = folder("top"), opened = 0, refused = 0;
    struct stat outer, status;
    OK(fstat(file("outer"), &outer));
    file("top/inner");
    OK(cap_enter());
    pthread_create(&(pthread_t){0}, NULL, flip_path, NULL);
    for (int i = 0; i < 300 || !opened || !refused; i++) {
        int fd = openat(top, contested, O_RDONLY);
        refused += fd < 0 && errno == ENOTCAPABLE;
        opened += fd >= 0;
        CHECK(fd < 0 || (fstat(fd, &status) == 0 && status.st_ino != outer.st_ino));
        close(fd);
    }
}

CASE(anonymous_shared_memory_works) {
    OK(cap_enter());
    int fd = OK(shm_open(SHM_ANON, O_RDWR | O_CREAT, 0600));
    OK(ftruncate(fd, 4096));
    char *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    succeeds(IN_CHILD(*shared = 'x'));
    CHECK(*shared == 'x');
}

#ifdef __x86_64__
#define LIBC "/lib/x86_64-linux-gnu/libc.so.6"
#else
#define LIBC "/lib/aarch64-linux-gnu/libc.so.6"
#endif

CASE(after_fexecve) {
    CHECK(cap_sandboxed());
    CLOSED(open(LIBC, O_RDONLY));
}

CASE(fexecve_runs_a_dynamic_program) {
    int self = OK(open(arguments[0], O_RDONLY)), writer = file("script");
    OK(write(writer, "#!/bin/true\n", 12));
    OK(fchmod(writer, 0755));
    close(writer);
    int script = OK(open("script", O_RDONLY));
    succeeds(IN_CHILD(OK(fexecve(script, arguments, environ))));
    OK(cap_enter());
    CLOSED(fexecve(script, arguments, environ));
    DENIED(syscall(SYS_execveat, self, "/bin/true", arguments, environ, AT_EMPTY_PATH));
    OK(fexecve(self, (char *[]){"self", "after_fexecve", NULL}, environ));
}

CASE(runs_id) {
    int id = OK(open("id", O_RDONLY));
    OK(cap_enter());
    OK(fexecve(id, (char *[]){"id", "-u", NULL}, environ));
}

CASE(umask_applies) {
    int top = folder("top");
    struct stat status;
    OK(cap_enter());
    umask(027);
    OK(fstat(OK(openat(top, "new", O_WRONLY | O_CREAT, 0666)), &status));
    CHECK((status.st_mode & 0777) == 0640);
}

static volatile int signals;
static void count_signal(int number) { signals += number == SIGALRM; }

CASE(signals_and_job_control_work) {
    int status, top = folder("top");
    pid_t child = IN_CHILD(OK(cap_enter()); raise(SIGSTOP); raise(SIGTERM));
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    OK(kill(child, SIGCONT));
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);

    /* A storm of signals neither interrupts a mediated call nor makes it happen twice. */
    OK(cap_enter());
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
#ifdef __aarch64__ /* Under emulation a signal takes longer than a millisecond. */
    ualarm(100000, 100000);
#else
    ualarm(1000, 1000);
#endif
    for (int i = 0; i < 200 || signals < 20; i++) {
        OK(close(OK(openat(top, "new", O_WRONLY | O_CREAT | O_EXCL, 0600))));
        OK(unlinkat(top, "new", 0));
    }
}

CASE(files_rotate_beneath_one_directory) {
    int logs = folder("logs");
    LIMIT(logs, CAP_CREATE, CAP_FCNTL, CAP_FTRUNCATE, CAP_LOOKUP, CAP_SEEK, CAP_WRITE);
    OK(cap_fcntls_limit(logs, CAP_FCNTL_GETFL));
    succeeds(IN_CHILD(OK(cap_enter()); for (char name[] = "log0"; name[3] < '3'; name[3]++) {
        int fd = OK(openat(logs, name, O_CREAT | O_WRONLY | O_TRUNC, 0644));
        FILE *log = (FILE *)CHECK(fdopen(fd, "w"));
        LIMIT(fd, CAP_SEEK, CAP_WRITE, CAP_FCNTL);
        CHECK(fputs("entry\n", log) >= 0 && ftell(log) == 6 && fclose(log) == 0);
        DENIED(openat(logs, "../out", O_CREAT | O_WRONLY | O_TRUNC, 0644));
        DENIED(openat(logs, "/dev/null", O_WRONLY));
    }));
    struct stat status;
    CHECK(stat("logs/log2", &status) == 0 && status.st_size == 6 && access("out", F_OK) == -1);
}

/* Linux would make the terminal's foreground group the owner, and any signal can be chosen. */
static void asks_a_terminal_for_signals(void) {
    const int terminal = 30;
    ACT(fcntl(terminal, F_SETFL, O_ASYNC));
    ACT(ioctl(terminal, FIOASYNC, &(int){1}));
    OK(fcntl(terminal, F_SETFL, O_NONBLOCK));
    OK(fcntl(OK(socket(AF_UNIX, SOCK_STREAM, 0)), F_SETFL, O_ASYNC));
}

CASE(terminal_cannot_be_made_to_signal) {
    OK(dup2(OK(posix_openpt(O_RDWR | O_NOCTTY)), 30));
    outside_then_inside(asks_a_terminal_for_signals);
}

static void *swap_a_terminal_in_and_out(void *socket) {
    for (;;) {
        dup2(30, 31);
        dup2(*(int *)socket, 31);
    }
    return NULL;
}

CASE(terminal_cannot_be_swapped_in_to_signal) {
    static int harmless;
    pthread_t thread;
    OK(dup2(OK(posix_openpt(O_RDWR | O_NOCTTY)), 30));
    OK(dup2(harmless = OK(socket(AF_UNIX, SOCK_STREAM, 0)), 31));
    OK(cap_enter());
    CHECK(pthread_create(&thread, NULL, swap_a_terminal_in_and_out, &harmless) == 0);
    for (int allowed = 0, refused = 0; !allowed || !refused || allowed + refused < 1000;) {
        fcntl(31, F_SETFL, O_ASYNC) == 0 ? allowed++ : refused++;
        CHECK(!(OK(fcntl(30, F_GETFL)) & O_ASYNC));
    }
}

CASE(id_of_a_reaped_child_cannot_be_an_owner) {
    int fd = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    OK(cap_enter());
    pid_t ended = IN_CHILD();
    OK(waitid(P_PID, ended, NULL, WEXITED | WNOWAIT));
    OK(fcntl(fd, F_SETOWN, ended));
    succeeds(ended);
    /* The kernel's answer would be ESRCH, until a stranger had the id. */
    CLOSED(fcntl(fd, F_SETOWN, ended));
}
