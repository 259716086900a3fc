/* interruptions CASE: makes system calls under a stream of signals, and prints how they end. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __aarch64__
#define ROUNDS 5
#else
#define ROUNDS 40
#endif

/* The signals since a call last ended. */
static volatile unsigned stalls;

#define MUST(call) ((call) < 0 ? (printf("%s: %s\n", #call, strerrorname_np(errno)), exit(1)) : (void)(stalls = 0))
#define SHOW(name, call) printf("%s %s\n", name, (call) < 0 ? strerrorname_np(errno) : "ok")

static void arm(int unused) {
    static unsigned count;
    struct itimerval soon = {.it_value.tv_usec = 20 + count++ * 37 % 300};
    (void)unused;
#ifdef __aarch64__
    /* Under emulation a handler outlasts the timer, which so grows until the program gets on. */
    soon.it_value.tv_usec <<= stalls < 11 ? stalls++ : 11;
#endif
    setitimer(ITIMER_REAL, &soon, NULL);
}

/* The handler lacks SA_RESTART. */
static void start_storm(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = arm}, NULL);
    arm(0);
}

static void *make_quick_calls(void *unused) {
    struct stat status;
    struct sockaddr_un name;
    char byte;
    struct iovec vector = {&byte, 1};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    int pair[2], fd;
    MUST(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair));
    for (int round = 0; round < ROUNDS; round++) {
        MUST(stat("file", &status));
        MUST(fd = open("file", O_RDWR));
        MUST(fchmod(fd, 0644));
        MUST(flock(fd, LOCK_SH));
        close(fd);
        MUST(fd = open("file", O_PATH));
        close(fd);
        MUST(fd = memfd_create("memory", 0));
        close(fd);
        MUST(chdir("."));
        MUST(getsockname(pair[0], (struct sockaddr *)&name, &(socklen_t){sizeof name}));
        MUST(getpgid(getpid()));
        MUST(getpgid(getpid()));
        MUST(sendmsg(pair[0], &message, 0));
        MUST(sendmsg(pair[0], &message, 0));
        MUST(recvmsg(pair[1], &message, 0));
        MUST(recvmsg(pair[1], &message, 0));
    }
    return unused;
}

static void quick(void) {
    pthread_t other;
    start_storm();
    make_quick_calls(NULL);
    pthread_create(&other, NULL, make_quick_calls, NULL);
    make_quick_calls(NULL);
    pthread_join(other, NULL);
    puts("done");
}

/* Like any list of allowed calls, the filter kills for the number that a tracer skips a call with. */
static void filtered(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, -1, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    start_storm();
    make_quick_calls(NULL);
    puts("done");
}

static void blocking(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    struct sockaddr *to = (struct sockaddr *)&address;
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
    int server = socket(AF_UNIX, SOCK_STREAM, 0), first = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink("fifo"), unlink("socket");
    start_storm();
    MUST(mkfifo("fifo", 0600));
    MUST(flock(open("file", O_RDWR), LOCK_EX));
    MUST(bind(server, to, sizeof address));
    MUST(listen(server, 0));
    MUST(connect(first, to, sizeof address));
    SHOW("open", open("fifo", O_RDONLY));
    SHOW("open", open("fifo", O_WRONLY));
    SHOW("flock", flock(open("file", O_RDWR), LOCK_EX));
    SHOW("flock", flock(open("file", O_RDWR), LOCK_SH));
    SHOW("connect", connect(socket(AF_UNIX, SOCK_STREAM, 0), to, sizeof address));
    SHOW("recvmsg", recvmsg(first, &message, 0));
    SHOW("epoll_wait", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1));
}

/* A child sends an ignored signal again and again, and reads a page of the pipe each time. */
static void ignored(void) {
    static char block[1 << 20];
    int ends[2];
    sigset_t never;
    pid_t parent = getpid();
    MUST(pipe2(ends, 0));
    if (!fork()) {
        close(ends[1]);
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        while (kill(parent, SIGWINCH) == 0 && read(ends[0], block, 4096) != 0)
            usleep(200);
        _exit(0);
    }
    printf("write %zd\n", write(ends[1], block, sizeof block));
    SHOW("epoll_wait", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 50));
    sigemptyset(&never);
    SHOW("sigtimedwait", sigtimedwait(&never, NULL, &(struct timespec){.tv_nsec = 50000000}));
    close(ends[1]);
    wait(NULL);
}

enum { WHOLE = 1 << 20, PIECE = 1 << 15 };
static unsigned char pattern[WHOLE], arrived[WHOLE];

/* A child moves the pattern piece by piece, and sends an ignored signal before each. */
static int start_peer(int writes) {
    int pair[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    memset(arrived, 0, WHOLE);
    if (fork())
        return close(pair[1]), pair[0];
    close(pair[0]);
    for (ssize_t done = 0, more; done < WHOLE; done += more) {
        kill(getppid(), SIGWINCH);
        more = writes ? write(pair[1], pattern + done, PIECE) : read(pair[1], arrived + done, PIECE);
        if (more <= 0)
            _exit(1);
    }
    _exit(!writes && memcmp(pattern, arrived, WHOLE));
}

static void finish(const char *name, int fd, ssize_t result, int reads) {
    int status;
    close(fd);
    wait(&status);
    printf("%s %zd%s\n", name, result, status || (reads && memcmp(pattern, arrived, WHOLE)) ? " wrong" : "");
}

static void transfers(void) {
    struct iovec out[] = {{pattern, 300001}, {NULL, 0}, {pattern + 300001, WHOLE - 300001}};
    struct iovec in[] = {{arrived, 300001}, {NULL, 0}, {arrived + 300001, WHOLE - 300001}};
    int fd, file = open("file", O_RDWR);
    for (int i = 0; i < WHOLE; i++)
        pattern[i] = i % 251;
    MUST(write(file, pattern, WHOLE));
    fd = start_peer(0);
    finish("writev", fd, writev(fd, out, 3), 0);
    fd = start_peer(0);
    finish("sendmsg", fd, sendmsg(fd, &(struct msghdr){.msg_iov = out, .msg_iovlen = 3}, 0), 0);
    fd = start_peer(0);
    finish("sendfile", fd, sendfile(fd, file, &(off_t){0}, WHOLE), 0);
    fd = start_peer(1);
    finish("recv", fd, recv(fd, arrived, WHOLE, MSG_WAITALL), 1);
    fd = start_peer(1);
    finish("recvmsg", fd, recvmsg(fd, &(struct msghdr){.msg_iov = in, .msg_iovlen = 3}, MSG_WAITALL), 1);
}

/* A timer sends an ignored signal while the kernel fills a buffer, and as datagrams arrive. */
static void fills(void) {
    static char large[8 << 20];
    int pair[2], merged = 0;
    signal(SIGALRM, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    printf("read %zd\n", read(open("/dev/urandom", O_RDONLY), large, sizeof large));
    printf("getrandom %zd\n", getrandom(large, sizeof large, 0));
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    for (int round = 0; round < 5000; round++) {
        MUST(write(pair[0], "a", 1));
        MUST(write(pair[0], "b", 1));
        if (recv(pair[1], large, 2, MSG_WAITALL) == 1)
            MUST(read(pair[1], large, 2));
        else
            merged++;
    }
    printf("merged %d\n", merged);
}

static void memory(void) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(mprotect(pages + 4096, 4096, PROT_READ));
    for (int dumpable = 1; dumpable >= 0; dumpable--) {
        prctl(PR_SET_DUMPABLE, dumpable);
        SHOW("writable", getsockname(fd, (void *)pages, &(socklen_t){2}));
        SHOW("read-only", getsockname(fd, (void *)(pages + 4096), &(socklen_t){2}));
        SHOW("both", stat("/", (void *)(pages + 4090)));
        printf("%d %d\n", pages[0], pages[4096]);
        pages[0] = 0;
    }
}

int main(int count, char **arguments) {
    const char *names[] = {"quick", "blocking", "ignored", "transfers", "fills", "memory", "filtered"};
    void (*cases[])(void) = {quick, blocking, ignored, transfers, fills, memory, filtered};
    for (int i = 0; count > 1 && i < 7; i++)
        if (!strcmp(arguments[1], names[i]))
            return cases[i](), 0;
    return 2;
}
