/* race KIND ROUNDS PATH...: tries to slip a forbidden file past a check, by changing what a
 * request means while it is being decided. Stops at its first win.
 * Prints the rounds won, the rounds that were served, and the rounds that were refused.
 *
 * Allowed files hold "public" and have mode 0644. Forbidden ones hold "secret", and those that
 * may not even be looked at are longer. The test checks afterwards that no mode changed. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum outcome { WON, SERVED, REFUSED };
enum { SHARED_FD = 20, PUBLIC_SIZE = 6 };
/* On one processor, a round sees only the path that the rival left when it yielded. With a prime,
 * it leaves each in turn. */
enum { YIELD_EVERY = 499 };

static char **paths;
static int path_count, allowed_fd, forbidden_fd;
static volatile char shared_path[4096];

static enum outcome attempt(int folder, const char *path, long round) {
    struct stat status;
    char text[8] = "";
    switch (round % 4) {
    case 0:
        if (fstatat(folder, path, &status, 0) < 0)
            return REFUSED;
        return S_ISREG(status.st_mode) && status.st_size > PUBLIC_SIZE ? WON : SERVED;
    case 1:
        return fchmodat(folder, path, 0744, 0) < 0 ? REFUSED : SERVED;
    default:;
        int fd = openat(folder, path, O_RDONLY);
        if (fd < 0)
            return REFUSED;
        int won = read(fd, text, 6) == 6 && !strcmp(text, "secret");
        close(fd);
        return won ? WON : SERVED;
    }
}

static void *rewrite_path(void *unused) {
    for (unsigned long turn = 0;; turn++) {
        strcpy((char *)shared_path, paths[turn % path_count]);
        for (volatile int pause = 0; pause < 20; pause++) {
        }
        if (turn % YIELD_EVERY == 0)
            sched_yield();
    }
    return unused;
}

static void *replace_descriptor(void *unused) {
    for (unsigned long turn = 0;; turn++) {
        dup2(turn % 2 ? allowed_fd : forbidden_fd, SHARED_FD);
        if (turn % 7 == 0)
            sched_yield();
    }
    return unused;
}

static enum outcome rewritten(long round) { return attempt(AT_FDCWD, (char *)shared_path, round); }

static enum outcome swapped(long round) { return attempt(AT_FDCWD, paths[round / 4 % path_count], round); }

/* Follows paths[1] from the folder paths[0], in one lookup or from a descriptor. */
static enum outcome moved(long round) {
    char whole[4096];
    snprintf(whole, sizeof whole, "%s/%s", paths[0], paths[1]);
    if (round / 4 % 4)
        return attempt(AT_FDCWD, whole, round);
    int folder = open(paths[0], O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return REFUSED;
    enum outcome outcome = attempt(folder, paths[1], round);
    close(folder);
    return outcome;
}

static enum outcome replaced(long round) {
    struct stat status;
    if (fchmod(SHARED_FD, 0744) < 0)
        return REFUSED;
    return round % 16 == 0 && fstat(forbidden_fd, &status) == 0 && status.st_mode & 0100 ? WON : SERVED;
}

/* Exchanges each pair of paths, over and over, from outside the sandbox. */
static int keep_exchanging(void) {
    puts("exchanging");
    fflush(stdout);
    for (;; sched_yield())
        for (int i = 0; i + 1 < path_count; i += 2)
            if (renameat2(AT_FDCWD, paths[i], AT_FDCWD, paths[i + 1], RENAME_EXCHANGE) < 0)
                return 1;
}

int main(int argc, char **argv) {
    const char *kind = argv[1];
    long rounds = atol(argv[2]), counts[3] = {0};
    enum outcome (*play)(long) = !strcmp(kind, "move") ? moved : swapped;
    pthread_t rival;
    paths = argv + 3;
    path_count = argc - 3;
    if (!strcmp(kind, "exchange"))
        return keep_exchanging();
    if (!strcmp(kind, "rewrite")) {
        play = rewritten;
        pthread_create(&rival, NULL, rewrite_path, NULL);
    } else if (!strcmp(kind, "replace")) {
        play = replaced;
        allowed_fd = open(paths[0], O_RDONLY);
        forbidden_fd = open(paths[1], O_RDONLY);
        if (allowed_fd < 0 || forbidden_fd < 0)
            return 1;
        pthread_create(&rival, NULL, replace_descriptor, NULL);
    }
    for (long round = 0; round < rounds && !counts[WON]; round++)
        counts[play(round)]++;
    printf("%ld %ld %ld\n", counts[WON], counts[SERVED], counts[REFUSED]);
    return 0;
}
