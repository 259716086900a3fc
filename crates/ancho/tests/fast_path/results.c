/* results CASE [PATH]...: prints what some calls return, once the process has the library. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) show(#call, (call))
#define IS(name) (!strcmp(argv[1], name))
/* The numbers among which the library keeps its descriptors. */
enum { FIRST = 448, LAST = 1088 };

static char file[4096];

static long show(const char *call, long result) {
    printf("%s: %s\n", call, result < 0 ? strerror(errno) : "ok");
    return result;
}

static void need(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(2);
    }
}

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

/* One of each call that the library serves. `file` holds seven bytes. */
static void round_of_calls(void) {
    struct stat found;
    char text[256];
    int fd = open(file, O_RDONLY);
    need(fd >= 0 && fstat(fd, &found) == 0 && found.st_size == 7 && close(fd) == 0, "open");
    fd = openat(AT_FDCWD, "file", O_RDONLY | O_CLOEXEC);
    need(fd >= 0 && close(fd) == 0, "openat");
    need(stat(file, &found) == 0 && found.st_size == 7 && lstat("file", &found) == 0, "stat");
#ifdef __GLIBC__
    need(syscall(SYS_statx, AT_FDCWD, file, 0, 0x7ff, text) == 0, "statx");
#endif
    need(access(file, R_OK) == 0 && access("/usr/missing", F_OK) < 0 && errno == ENOENT, "access");
    need(readlink(file, text, sizeof text) < 0 && errno == EINVAL, "readlink");
}

static void *rounds(void *count) {
    for (long i = 0; i < (long)count; i++)
        round_of_calls();
    return NULL;
}

static void describe(const char *call, int result, const struct stat *found) {
    if (show(call, result) == 0)
        printf("  %o %ld\n", found->st_mode, S_ISREG(found->st_mode) ? (long)found->st_size : 0);
}

static void try_path(int start, const char *path) {
    static const int opens[] = {O_RDONLY, O_RDONLY | O_DIRECTORY, O_RDONLY | O_NOFOLLOW, O_PATH,
                                O_PATH | O_NOFOLLOW, O_WRONLY, O_RDWR | O_APPEND, O_RDONLY | O_SYNC,
                                O_WRONLY | O_CREAT | O_EXCL, O_RDWR | O_CREAT | O_CLOEXEC};
    struct stat found;
    char text[256] = "";
    describe("stat", fstatat(start, path, &found, 0), &found);
    describe("lstat", fstatat(start, path, &found, AT_SYMLINK_NOFOLLOW), &found);
    if (SHOW(readlinkat(start, path, text, sizeof text - 1)) > 0 && !strstr(path, "self") && !strchr(text, '['))
        puts(text);
    for (int mode = 0; mode < 8; mode++)
        SHOW(faccessat(start, path, mode, 0));
    for (size_t i = 0; i < sizeof opens / sizeof *opens; i++) {
        int fd = SHOW(openat(start, path, opens[i], 0644));
        if (fd < 0)
            continue;
        printf("  %d %o %d\n", fd, fcntl(fd, F_GETFL) & ~(O_NOFOLLOW | O_DIRECTORY), fcntl(fd, F_GETFD));
        describe("fstat", fstat(fd, &found), &found);
        close(fd);
        if (opens[i] & O_EXCL)
            SHOW(unlinkat(start, path, 0));
    }
}

static void try_bad_arguments(void) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *volatile gone = pages + 4096, *volatile none = NULL, too_long[5000] = "";
    struct stat found;
    munmap(gone, 4096);
    memset(pages, '/', 4096);
    memset(too_long, 'a', sizeof too_long - 1);
    char *paths[] = {none, gone, gone - 3, (char *)-1, too_long, too_long + 4000, ""};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        SHOW(open(paths[i], O_RDONLY));
        SHOW(stat(paths[i], &found));
        SHOW(access(paths[i], F_OK));
        SHOW(readlink(paths[i], pages, 1));
    }
    SHOW(stat(strcpy(gone - 5, "file"), &found));
    SHOW(stat(file, (void *)gone));
    SHOW(readlink("link", gone, 8));
    SHOW(syscall(SYS_readlink, "link", pages, 0));
    SHOW(fstatat(99, "file", &found, 0));
    SHOW(fstatat(0, "file", &found, 0));
    SHOW(fstatat(AT_FDCWD, "missing", &found, 1));
    SHOW(access("missing", 8));
    SHOW(syscall(SYS_statx, AT_FDCWD, "file", 0x6000, 0, pages));
}

static void disturb_descriptors(const char *decoy) {
    int other = open(decoy, O_RDONLY), held = 0;
    for (int fd = FIRST; fd < LAST; fd++)
        held += fcntl(fd, F_GETFD) >= 0 && dup2(other, fd) == fd;
    need(held > 0, "the library's descriptors");
    rounds((void *)20);
    syscall(SYS_close_range, 3, ~0u, 0);
    rounds((void *)20);
    for (int i = 0; i < 3; i++) {
        if (vfork() == 0) {
            syscall(SYS_close_range, 3, ~0u, 0);
            rounds((void *)5);
            _exit(0);
        }
        wait(NULL);
        rounds((void *)5);
    }
    close(0);
    printf("%d\n", open(file, O_RDONLY));
    struct rlimit limit;
    struct stat found;
    int last = 0;
    getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd; (fd = open(file, O_RDONLY)) >= 0; last++)
        ;
    printf("%d %d %d\n", errno == EMFILE, last == (int)limit.rlim_cur - 3, stat(file, &found));
}

static void keep_locks_and_fifos(void) {
    struct flock lock = {.l_type = F_WRLCK};
    struct stat found;
    int fd = open(file, O_RDWR), status;
    need(fcntl(fd, F_SETLK, &lock) == 0 && mkfifo("fifo", 0600) == 0, "lock");
    /* It would see a hang-up if a writer came and went, and a writer would find a reader. */
    struct pollfd reader = {open("fifo", O_RDONLY | O_NONBLOCK), POLLIN, 0};
    for (int i = 0; i < 20; i++)
        stat(file, &found), access(file, R_OK), stat("fifo", &found), access("fifo", W_OK);
    if (fork() == 0)
        _exit(fcntl(fd, F_SETLK, &lock) == 0);
    wait(&status);
    printf("%d %d\n", status, poll(&reader, 1, 0));
}

static volatile int signals;

static void in_handler(int signal) {
    int saved = errno;
    round_of_calls();
    signals += signal == SIGALRM;
    errno = saved;
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 200}}, NULL);
}

/* Prints the size of ../file as the working directory is moved and changed, and the waits. */
static void climb(void) {
    struct stat found;
    need(chdir("a/b") == 0 && stat("../file", &found) == 0, "stat");
    long before = switches();
    for (int i = 0; i < 100; i++)
        need(stat("../file", &found) == 0 && access("../../file", R_OK) == 0, "stat");
    printf("%d %ld", switches() - before < 10, (long)found.st_size);
    need(rename("../b", "../../b") == 0 && mkdir("../a/b", 0700) == 0 && stat("../file", &found) == 0, "move");
    printf(" %ld", (long)found.st_size);
    need(chdir("../a/b") == 0 && stat("../file", &found) == 0, "chdir");
    printf(" %ld\n", (long)found.st_size);
}

static void *open_fifo(void *has_started) {
    rounds((void *)40);
    *(volatile int *)has_started = 1;
    return (void *)(long)open("fifo", O_RDONLY);
}

static void cancel_an_open(void) {
    volatile int has_started = 0;
    pthread_t thread;
    void *result;
    need(mkfifo("fifo", 0600) == 0, "mkfifo");
    pthread_create(&thread, NULL, open_fifo, (void *)&has_started);
    while (!has_started)
        sched_yield();
    rounds((void *)100);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    need(result == PTHREAD_CANCELED && unlink("fifo") == 0, "cancel");
}

/* Installs a filter that kills the process for an openat2. */
static void forbid_openat2(void) {
    struct { unsigned short code; unsigned char yes, no; unsigned value; } code[] = {
        {0x20, 0, 0, 0}, {0x15, 0, 1, 437}, {0x06, 0, 0, 0x80000000}, {0x06, 0, 0, 0x7fff0000}};
    struct { unsigned short length; void *code; } program = {4, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    need(prctl(PR_SET_SECCOMP, 2, &program) == 0, "seccomp");
}

int main(int argc, char **argv) {
    strcat(getcwd(file, sizeof file - 8), "/file");
    if (IS("threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, rounds, (void *)200);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
        return 0;
    } else if (IS("signals")) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = in_handler}, NULL);
        for (raise(SIGALRM); signals < 200;)
            round_of_calls();
        return 0;
    } else if (IS("filter-first")) {
        forbid_openat2();
    }
    rounds((void *)40);
    if (IS("trips")) {
        long before = switches();
        rounds((void *)100);
        printf("%ld\n", switches() - before);
    } else if (IS("paths")) {
        for (int i = 0; i < 40; i++)
            readlinkat(AT_FDCWD, "file", file + 4000, 1), faccessat(AT_FDCWD, "file", F_OK, 0);
        char **paths = argv + 2;
        while (strcmp(*paths++, "--"))
            ;
        for (char **start = argv + 2; start < paths - 1; start++)
            for (char **path = paths; path < argv + argc; path++) {
                int fd = strcmp(*start, ".") ? open(*start, O_RDONLY) : AT_FDCWD;
                if (**path != '/' || fd == AT_FDCWD)
                    printf("== %s from %s\n", *path, *start), try_path(fd, *path);
                close(fd);
            }
    } else if (IS("bad")) {
        try_bad_arguments();
    } else if (IS("descriptors")) {
        disturb_descriptors(argv[2]);
    } else if (IS("locks")) {
        keep_locks_and_fifos();
    } else if (IS("climb")) {
        climb();
    } else if (IS("cancel")) {
        cancel_an_open();
    } else if (IS("filter")) {
        forbid_openat2();
        rounds((void *)10);
    }
    return 0;
}
