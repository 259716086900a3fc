/* interruptions CASE: makes system calls under a stream of signals, and prints how they end. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? (printf("%s: %s\n", #call, strerrorname_np(errno)), exit(1)) : (void)0)
#define SHOW(name, call) printf("%s %s\n", name, (call) < 0 ? strerrorname_np(errno) : "ok")

static void arm(int unused) {
    static unsigned count;
    struct itimerval soon = {.it_value.tv_usec = 20 + count++ * 37 % 300};
    (void)unused;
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
    for (int round = 0; round < 40; round++) {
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
    const char *names[] = {"quick", "blocking", "ignored", "memory"};
    void (*cases[])(void) = {quick, blocking, ignored, memory};
    for (int i = 0; count > 1 && i < 4; i++)
        if (!strcmp(arguments[1], names[i]))
            return cases[i](), 0;
    return 2;
}
