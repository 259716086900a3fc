/* operations SEED COUNT: makes random changes beneath the working directory, and prints each with
   its result. Few names are used, so that the changes collide. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static unsigned pick(unsigned count) { return random() % count; }

static void choose(char *path) {
    static const int depths[] = {1, 1, 1, 2, 2, 2, 2, 3, 3};
    for (int depth = depths[pick(9)]; depth > 0; depth--) {
        *path++ = 'a' + pick(4);
        *path++ = depth > 1 ? '/' : 0;
    }
}

static int put(const char *path, int flags, int number) {
    int fd = open(path, O_WRONLY | O_NONBLOCK | flags, 0666);
    if (fd < 0)
        return -1;
    dprintf(fd, "%d\n", number);
    return close(fd);
}

static int remove_one(const char *path, const struct stat *s, int type, struct FTW *at) {
    (void)s, (void)type, (void)at;
    return remove(path);
}

/* On an overlay over ext4, a rename that fails with ENOTEMPTY still sets the time of the source's
   directory. This sets it everywhere. */
static int move(const char *one, const char *two) {
    int result = rename(one, two);
    if (result && errno == ENOTEMPTY) {
        utimensat(AT_FDCWD, dirname(strdupa(one)), NULL, 0);
        errno = ENOTEMPTY;
    }
    return result;
}

static int show(const char *path) {
    char text[64] = "";
    struct stat s;
    struct dirent **names;
    if (lstat(path, &s))
        return -1;
    printf("%o ", s.st_mode);
    if (S_ISREG(s.st_mode)) {
        int fd = open(path, O_RDONLY);
        printf("%zd %ld ", read(fd, text, sizeof text), (long)s.st_size);
        close(fd);
    }
    for (int count = scandir(path, &names, NULL, alphasort); count > 0;)
        printf("%s ", names[--count]->d_name);
    return 0;
}

static int operate(int kind, const char *one, const char *two, int number) {
    static const mode_t modes[] = {0700, 0755, 0750, 0555, 0775};
    struct timespec times[2] = {{number, number}, {number, number}};
    mode_t mode = modes[pick(5)];
    switch (kind) {
    case 0: case 1: case 2: case 3: return mkdir(one, 0777);
    case 4: case 5: return put(one, O_CREAT | O_TRUNC, number);
    case 6: case 7: return put(one, O_APPEND, number);
    case 8: return put(one, O_CREAT | O_EXCL, number);
    case 9: return truncate(one, number % 9);
    case 10: case 11: return unlink(one);
    case 12: return rmdir(one);
    case 13: return number % 3 ? 0 : nftw(one, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    case 14: case 15: case 16: return move(one, two);
    case 17: return renameat2(AT_FDCWD, one, AT_FDCWD, two, RENAME_EXCHANGE);
    case 18: case 19: case 20: return link(one, two);
    case 21: return symlink(one, two);
    case 22: return number % 2 ? 0 : mkfifo(one, 0666);
    case 23: return chmod(one, mode);
    case 24: return utimensat(AT_FDCWD, one, times, AT_SYMLINK_NOFOLLOW);
    case 25: return setxattr(one, "user.note", two, strlen(two), 0);
    case 26: return removexattr(one, "user.note");
    default: return show(one);
    }
}

int main(int argc, char **argv) {
    (void)argc;
    srandom(atoi(argv[1]));
    for (int number = 1; number <= atoi(argv[2]); number++) {
        char one[8], two[8];
        choose(one);
        choose(two);
        int kind = pick(30);
        int result = operate(kind, one, two, number);
        printf("%d %s %s: %s\n", kind, one, two, result ? strerror(errno) : "done");
    }
}
