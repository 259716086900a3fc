/* load KIND AMOUNT: uses AMOUNT of something in one particular way, and then ends.
 * Every kind is bounded, so that a limit that fails cannot harm the machine. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define MOST_PROCESSES 300

static long amount;

/* Leaves time for samples, until standard input ends if HOLD is set. */
static void linger(void) {
    char byte;
    usleep(400000);
    if (getenv("HOLD"))
        while (read(0, &byte, 1) > 0) {}
}

static void must(int holds, const char *what) {
    if (!holds) {
        perror(what);
        _exit(1);
    }
}

static void reap_all(void) {
    while (wait(NULL) > 0) {}
}

static void burn(long milliseconds) {
    struct timespec used;
    do
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

static char *touch(int flags, int fd, long mebibytes) {
    char *memory = mmap(NULL, mebibytes * MIB, PROT_READ | PROT_WRITE, flags, fd, 0);
    must(memory != MAP_FAILED, "mmap");
    for (long at = 0; at < mebibytes * MIB; at += 4096)
        memory[at] = 1;
    return memory;
}

static int fill(int fd) {
    static char block[MIB];
    for (long i = 0; i < amount; i++)
        must(write(fd, block, MIB) == MIB, "write");
    return fd;
}

static int create(const char *path) { return open(path, O_RDWR | O_CREAT, 0600); }

static void spin(void) { burn(amount); }

/* One child after another, each too short to matter alone. */
static void relay(void) {
    for (long spent = 0; spent < amount; spent += 25) {
        if (fork() == 0) {
            burn(25);
            _exit(0);
        }
        reap_all();
    }
}

static void relay_unseen(void) {
    signal(SIGCHLD, SIG_IGN);
    relay();
}

static void relay_orphans(void) {
    for (long spent = 0; spent < amount; spent += 25) {
        int ends[2];
        must(pipe(ends) == 0, "pipe");
        if (fork() == 0) {
            if (fork() == 0)
                burn(25);
            _exit(0);
        }
        close(ends[1]);
        must(read(ends[0], ends + 1, 1) == 0, "read");
        close(ends[0]);
        reap_all();
    }
}

static void private(void) { touch(MAP_PRIVATE | MAP_ANONYMOUS, -1, amount); }

static void shared(void) { touch(MAP_SHARED | MAP_ANONYMOUS, -1, amount); }

static void reserve(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    must(mmap(NULL, amount * MIB, PROT_NONE, flags, -1, 0) != MAP_FAILED, "mmap");
}

static void split(void) {
    for (int i = 0; i < 8; i++)
        if (fork() == 0) {
            touch(MAP_PRIVATE | MAP_ANONYMOUS, -1, amount / 8);
            linger();
            _exit(0);
        }
    reap_all();
}

static void share_among_children(char *memory) {
    for (int i = 0; i < 8; i++)
        if (fork() == 0) {
            for (long at = 0; at < amount * MIB; at += 4096)
                must(((volatile char *)memory)[at] == 1, "read");
            linger();
            _exit(0);
        }
    reap_all();
}

static void forked(void) { share_among_children(touch(MAP_PRIVATE | MAP_ANONYMOUS, -1, amount)); }

static void forked_shm(void) { share_among_children(touch(MAP_SHARED, fill(create("/dev/shm/f")), amount)); }

static void forked_memfd(void) { share_among_children(touch(MAP_SHARED, fill(memfd_create("f", 0)), amount)); }

static int borrow(void *unused) {
    linger();
    return unused != NULL;
}

static void vforked(void) {
    static char stack[65536];
    private();
    must(clone(borrow, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL) > 0, "clone");
}

static void tmp(void) { close(fill(create("/tmp/f"))); }

static void shm(void) { close(fill(create("/dev/shm/f"))); }

static void unlinked(void) {
    int fd = create("/tmp/f");
    unlink("/tmp/f");
    fill(fd);
}

static void memfd(void) { fill(memfd_create("f", 0)); }

static void undumpable(void) {
    prctl(PR_SET_DUMPABLE, 0);
    memfd();
}

static void *after_main(void *unused) {
    usleep(50000);
    private();
    linger();
    exit(unused != NULL);
}

static void headless(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, after_main, NULL);
    pthread_exit(NULL);
}

static void children(void) {
    long made = 0;
    for (pid_t child; made < amount && made < MOST_PROCESSES && (child = fork()) >= 0; made++)
        if (child == 0) {
            sleep(30);
            _exit(0);
        }
    printf("%ld\n", made);
    fflush(stdout);
}

/* Doubles until AMOUNT processes have been made, or none can be. */
static void bomb(void) {
    long *made = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    long most = amount < MOST_PROCESSES ? amount : MOST_PROCESSES;
    while (__atomic_add_fetch(made, 1, __ATOMIC_SEQ_CST) < most && fork() >= 0) {}
}

/* The program stops once its child is under way. */
static void stop_and_spin(void) {
    int ends[2];
    must(pipe(ends) == 0, "pipe");
    if (fork() != 0) {
        must(read(ends[0], ends, 1) == 1, "read");
        raise(SIGSTOP);
        return;
    }
    must(write(ends[1], "", 1) == 1, "write");
    burn(amount);
    close(create("finished"));
}

#define KIND(name) {#name, name}
static const struct {
    const char *name;
    void (*use)(void);
} kinds[] = {
    KIND(spin),     KIND(relay),   KIND(relay_unseen), KIND(relay_orphans), KIND(private),
    KIND(shared),   KIND(reserve), KIND(split),        KIND(forked),        KIND(forked_shm),
    KIND(vforked),  KIND(tmp),     KIND(shm),          KIND(unlinked),      KIND(forked_memfd),
    KIND(headless), KIND(memfd),   KIND(undumpable),   KIND(children),      KIND(stop_and_spin),
    KIND(bomb),
};

int main(int argc, char **argv) {
    amount = argc > 2 ? atol(argv[2]) : 0;
    for (size_t i = 0; argc > 2 && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(argv[1], kinds[i].name)) {
            kinds[i].use();
            linger();
            return 0;
        }
    return 99;
}
