// What the programs of this folder share. Each prints one line for each case: its text and result.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(...) (errno = 0, show(#__VA_ARGS__, (long)(__VA_ARGS__)))
// For a case that changes its process, or replaces it.
#define APART(...) \
    do { \
        int status; \
        if (fork() == 0) _exit((CASE(__VA_ARGS__), 0)); \
        wait(&status); \
        if (status) printf("%s -> status %d\n", #__VA_ARGS__, status); \
    } while (0)
// The call itself, without what the C library adds.
#define SYS(name, ...) syscall(SYS_##name, __VA_ARGS__)
// An `int` argument with noise in the half that the kernel ignores.
#define NOISY(value) (0x5a5a5a5a00000000L | (unsigned)(value))
#define BAD ((void *)8)
#define CLOSED 999L

static char buffer[70000];
static volatile sig_atomic_t caught;

static void show(const char *text, long result) {
    if (result == -1) printf("%s -> %s\n", text, strerrorname_np(errno));
    else printf("%s -> %ld\n", text, result);
}

static void note(int number) { caught = number; }

// The signal that has arrived since this was last asked.
static inline int signalled(void) {
    int number = caught;
    caught = 0;
    return number;
}

static inline void catch(int number) { sigaction(number, &(struct sigaction){.sa_handler = note}, 0); }

// Interrupts whatever blocks from now on, however late it starts.
static inline int interrupting(void) {
    catch(SIGALRM);
    return setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
}

static inline long closed(long fd) { return fd < 0 ? fd : close(fd); }

static inline int put(const char *path, const char *text, int mode) {
    int fd = open(path, O_CREAT | O_WRONLY | O_TRUNC, mode);
    return write(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

static inline char *repeated(char letter, int count) {
    char *text = calloc(count + 1, 1);
    return memset(text, letter, count);
}

// A copy of `bytes` that ends where mapped memory does.
static inline void *at_edge(const void *bytes, size_t length) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    return memcpy(pages + 4096 - length, bytes, length);
}

static void cases(void);

int main(void) {
    setvbuf(stdout, 0, _IONBF, 0);
    cases();
    puts("done");
}
