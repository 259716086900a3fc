/* race KIND ROUNDS: plays one of iPoJ's races, and prints how many rounds were won, served and
 * refused. It stops at the first win. The file `public` has one byte, and `secret` has more. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum outcome { WON, SERVED, REFUSED };

static union {
    char text[8];
    volatile long word;
} name = {"public"}, names[2] = {{"public"}, {"secret"}};

/* Leaves the processor to the agent now and then. */
static void rest(long turn) {
    if (turn % 4093 == 0)
        nanosleep(&(struct timespec){0, 1000}, NULL);
}

static void *rewrite(void *unused) {
    for (long turn = 0;; turn++) {
        name.word = names[turn % 2].word;
        rest(turn);
    }
    return unused;
}

static enum outcome by_open(const char *path) {
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return REFUSED;
    off_t size = lseek(fd, 0, SEEK_END);
    close(fd);
    return size > 1 ? WON : SERVED;
}

static enum outcome by_stat(const char *path) {
    struct stat status;
    return stat(path, &status) ? REFUSED : status.st_size > 1 ? WON : SERVED;
}

/* The first things that a new task does. One that nobody follows could not open either file. */
static void *newborn(void *unused) {
    (void)unused;
    return (void *)(long)(by_open("secret") == WON ? WON : by_open("public"));
}

static enum outcome outcome_of(pid_t child) {
    int status;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : REFUSED;
}

static enum outcome by_birth(long round) {
    if (round % 3 == 0) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, newborn, NULL);
        pthread_join(thread, &result);
        return (long)result;
    }
    pid_t child = round % 3 == 1 ? fork() : vfork();
    if (child == 0)
        _exit((long)newborn(NULL));
    return outcome_of(child);
}

/* A child that shares memory executes this program with the word that is being rewritten. */
static enum outcome by_exec(char *program) {
    pid_t child = vfork();
    if (child == 0) {
        execv(program, (char *[]){program, name.text, NULL});
        _exit(REFUSED);
    }
    return outcome_of(child);
}

static void *meet_at_fifo(void *flags) {
    int fd = open("fifo", (long)flags);
    char byte = 'x';
    long moved = flags == O_RDONLY ? read(fd, &byte, 1) : write(fd, &byte, 1);
    close(fd);
    return (void *)(long)(moved == 1 ? SERVED : REFUSED);
}

/* Each thread's call can end only once the other's has begun. */
static enum outcome by_meeting(void) {
    pthread_t thread;
    mkfifo("fifo", 0600);
    pthread_create(&thread, NULL, meet_at_fifo, (void *)O_WRONLY);
    enum outcome outcome = (long)meet_at_fifo((void *)O_RDONLY);
    pthread_join(thread, NULL);
    unlink("fifo");
    return outcome;
}

static void exchange(void) {
    puts("ready");
    fflush(stdout);
    for (long turn = 0;; turn++) {
        renameat2(AT_FDCWD, "folder", AT_FDCWD, "link", RENAME_EXCHANGE);
        rest(turn % 5);
    }
}

int main(int argc, char **argv) {
    const char *kind = argv[1];
    if (!strcmp(kind, "exchange"))
        exchange();
    if (argc == 2)
        return strcmp(kind, "secret") ? SERVED : WON;
    pthread_t thread;
    if (!strcmp(kind, "argument") || !strcmp(kind, "exec"))
        pthread_create(&thread, NULL, rewrite, NULL);
    long counts[3] = {0};
    for (long round = atol(argv[2]); round > 0 && !counts[WON]; round--)
        counts[!strcmp(kind, "argument") ? by_open(name.text)
               : !strcmp(kind, "files")  ? by_stat("folder/file")
               : !strcmp(kind, "fork")   ? by_birth(round)
               : !strcmp(kind, "exec")   ? by_exec(argv[0])
                                         : by_meeting()]++;
    printf("%ld %ld %ld\n", counts[WON], counts[SERVED], counts[REFUSED]);
    return 0;
}
