/* calls FIRST COUNT STEPS: for each seed, makes random file calls in ./SEED/arena and prints them.
 * calls FIRST COUNT STEPS storm: does so while signals arrive, whose handler lacks SA_RESTART.
 * calls FIRST COUNT STEPS saves FILE...: also reads those files, which another process replaces.
 * calls: prints the tree beneath the working directory.
 *
 * No call can leave ./SEED, the fence. A path holds one `..` at most, a link's `..` is followed by
 * a name, and the fence stays unwritable and is never kept as a place to start from. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(...) ((const int[]){__VA_ARGS__}[below(COUNT(((const int[]){__VA_ARGS__})))])
#define ONE_OF(array) (array)[below(COUNT(array))]

/* Times below this were set by a call, and not by the clock. */
enum { SET_TIMES = 1000000 };

struct place {
    int start;
    char path[PATH_MAX];
};

static uint64_t state;
static char arena[PATH_MAX / 2];
static int fence, held[3];

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void need(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(2);
    }
}

static int number(const char *name, int value) {
    printf(" %s=%#o", name, value);
    return value;
}

static long result(long value) {
    printf(" -> %s", value < 0 ? strerrorname_np(errno) : "ok");
    return value;
}

static void print_text(const char *text, long length) {
    if (length >= 0)
        printf(" %ld:", length);
    for (long i = 0; text && i < length; i++)
        putchar(text[i] ? text[i] : ',');
}

static void print_status(const struct stat *status) {
    printf(" mode %o, %d links", status->st_mode, (int)status->st_nlink);
    if (!S_ISDIR(status->st_mode))
        printf(", %ld bytes", (long)status->st_size);
    if (status->st_mtime < SET_TIMES)
        printf(", time %ld.%ld", (long)status->st_mtime, status->st_mtim.tv_nsec);
}

static int is_fence(int fd) {
    struct stat ours, theirs;
    need(!fstat(fence, &ours) && !fstatat(fd, "", &theirs, AT_EMPTY_PATH), "fstat");
    return ours.st_ino == theirs.st_ino;
}

/* Chooses a path, and for an *at call where it starts. */
static struct place choose(int at) {
    static const char *const names[] = {"a", "b", "c", "d", "e"};
    static const char *const endings[] = {"/", "/", "//", "/."};
    struct place place = {AT_FDCWD, ""};
    if (at && below(2)) {
        int slot = below(COUNT(held));
        place.start = below(40) ? held[slot] : 999;
        printf(place.start == 999 ? " closed" : " held%d", slot);
    }
    if (!below(10))
        sprintf(place.path, "%s/", arena);
    size_t shown = strlen(place.path);
    for (int left = below(60) ? PICK(1, 1, 1, 1, 2, 2, 3) : 0, climbed = 0; left--;) {
        int kind = below(100);
        if (kind == 0)
            memset(place.path + strlen(place.path), 'n', NAME_MAX + 1);
        else
            strcat(place.path, kind < 7 ? "." : kind < 14 && !climbed++ ? ".." : ONE_OF(names));
        strcat(place.path, left ? "/" : below(7) ? "" : ONE_OF(endings));
    }
    printf(" '%s%.24s'", shown ? "ARENA/" : "", place.path + shown);
    return place;
}

static void do_open(void) {
    struct place place = choose(1);
    int flags = PICK(O_RDONLY, O_RDONLY, O_WRONLY, O_RDWR) | PICK(0, 0, O_CREAT, O_CREAT | O_EXCL);
    for (int extras = below(3); extras--;)
        flags |= PICK(O_TRUNC, O_APPEND, O_NOFOLLOW, O_DIRECTORY, O_EXCL, O_NONBLOCK, O_CLOEXEC,
                      O_NOATIME, O_SYNC, O_DSYNC, O_PATH, O_TMPFILE, O_NOCTTY);
    /* What these two do together changed in Linux 6.4. */
    if ((flags & O_TMPFILE) == O_DIRECTORY)
        flags &= ~O_CREAT;
    number("flags", flags);
    int mode = number("mode", PICK(0666, 0666, 0777, 0400, 0200, 0));
    int fd = result(openat(place.start, place.path, flags, mode));
    if (fd < 0)
        return;
    struct stat status;
    need(!fstat(fd, &status), "fstat");
    print_status(&status);
    number("close-on-exec", fcntl(fd, F_GETFD));
    if (!(flags & O_PATH)) {
        number("status", fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC));
        result(write(fd, "text", flags & O_DSYNC ? 0 : 4));
    }
    close(fd);
}

static void do_hold(void) {
    struct place place = choose(1);
    int slot = number("slot", below(COUNT(held)));
    int fd = result(openat(place.start, place.path, O_RDONLY));
    if (fd >= 0 && !is_fence(fd))
        need(dup2(fd, held[slot]) >= 0, "dup2");
    close(fd);
}

static void do_mkdir(void) {
    struct place place = choose(1);
    result(mkdirat(place.start, place.path, number("mode", PICK(0777, 0777, 0700, 01777, 0500))));
}

static void do_mknod(void) {
    struct place place = choose(1);
    result(mknodat(place.start, place.path, number("mode", PICK(0666, S_IFREG | 0640)), 0));
}

static void do_rename(void) {
    struct place from = choose(1), to = choose(1);
    int flags = PICK(0, 0, 0, RENAME_EXCHANGE, RENAME_EXCHANGE, RENAME_NOREPLACE);
    result(renameat2(from.start, from.path, to.start, to.path, number("flags", flags)));
}

static void do_link(void) {
    struct place from = choose(1), to = choose(1);
    int flags = number("flags", PICK(0, AT_SYMLINK_FOLLOW));
    result(linkat(from.start, from.path, to.start, to.path, flags));
}

static void do_symlink(void) {
    static const char *const texts[] = {"a", "b", "c/", "d/a", "../b", ".", "e/.", "./e", "", arena};
    const char *text = ONE_OF(texts);
    printf(" '%s'", text == arena ? "ARENA" : text);
    struct place place = choose(1);
    result(symlinkat(text, place.start, place.path));
}

static void do_unlink(void) {
    struct place place = choose(1);
    result(unlinkat(place.start, place.path, number("flags", PICK(0, AT_REMOVEDIR))));
}

static void do_rmdir(void) { result(rmdir(choose(0).path)); }

static void do_truncate(void) {
    struct place place = choose(0);
    result(truncate(place.path, number("length", PICK(0, 2, 100, -1))));
}

/* A folder stays searchable: the agent walks every path from the root, and the kernel does not. */
static void do_chmod(void) {
    struct place place = choose(1);
    int mode = PICK(0777, 0755, 0700, 0644, 0600, 0400, 0200, 0);
    struct stat status;
    if (!fstatat(place.start, place.path, &status, 0) && S_ISDIR(status.st_mode))
        mode |= S_IXUSR | (mode & S_IRUSR ? S_IWUSR : 0);
    result(fchmodat(place.start, place.path, number("mode", mode), 0));
    need(!fchmod(fence, 0555), "fchmod");
}

static void do_utimes(void) {
    struct place place = choose(1);
    struct timespec times[2];
    for (int i = 0; i < 2; i++) {
        times[i].tv_sec = below(SET_TIMES);
        times[i].tv_nsec = number("nanoseconds", PICK(0, 5, 7, UTIME_NOW, UTIME_OMIT, -1));
    }
    int flags = number("flags", PICK(0, AT_SYMLINK_NOFOLLOW));
    result(utimensat(place.start, place.path, times, flags));
}

static void do_xattr(void) {
    static const char *const names[] = {"user.x", "user.x", "user.y", "odd.x"};
    struct place place = choose(0);
    const char *name = ONE_OF(names);
    int follow = number("follow", below(2)), size = number("size", PICK(64, 64, 1, 0));
    char buffer[64], *filled = size ? buffer : NULL;
    printf(" %s", name);
    switch (number("kind", below(5))) {
    case 0:
        print_text(filled, result((follow ? getxattr : lgetxattr)(place.path, name, buffer, size)));
        break;
    case 1:
        print_text(NULL, result((follow ? listxattr : llistxattr)(place.path, buffer, size)));
        break;
    case 2:
        result((follow ? removexattr : lremovexattr)(place.path, name));
        break;
    default:
        size = number("flags", PICK(0, 0, XATTR_CREATE, XATTR_REPLACE));
        result((follow ? setxattr : lsetxattr)(place.path, name, "value", 5, size));
    }
}

static void do_readlink(void) {
    struct place place = choose(1);
    char text[PATH_MAX];
    int size = number("size", PICK(PATH_MAX, PATH_MAX, 1, 0));
    print_text(text, result(readlinkat(place.start, place.path, text, size)));
}

static void do_access(void) {
    struct place place = choose(1);
    int mode = number("mode", below(8));
    int flags = number("flags", PICK(0, AT_SYMLINK_NOFOLLOW, AT_EACCESS));
    result(syscall(SYS_faccessat2, place.start, place.path, mode, flags));
}

static void do_stat(void) {
    struct place place = choose(1);
    struct stat status;
    int flags = number("flags", PICK(0, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH));
    if (!result(fstatat(place.start, place.path, &status, flags)))
        print_status(&status);
}

static void do_chdir(void) {
    result(below(4) ? chdir(choose(0).path) : fchdir(held[number("slot", below(COUNT(held)))]));
    if (is_fence(AT_FDCWD))
        need(!chdir(arena), "chdir");
    char path[PATH_MAX];
    if (result(syscall(SYS_getcwd, path, sizeof path)) > 0)
        printf(" %s", path);
}

static void do_umask(void) { number("was", umask(number("mask", PICK(0, 022, 027, 077)))); }

#define CALL(name) {#name, do_##name}
static const struct {
    const char *name;
    void (*make)(void);
} calls[] = {
    CALL(open),    CALL(open),    CALL(open),     CALL(open),   CALL(hold),   CALL(mkdir),
    CALL(mkdir),   CALL(mknod),   CALL(rename),   CALL(rename), CALL(rename), CALL(link),
    CALL(symlink), CALL(symlink), CALL(unlink),   CALL(unlink), CALL(rmdir),  CALL(truncate),
    CALL(chmod),   CALL(utimes),  CALL(xattr),    CALL(xattr),  CALL(access), CALL(stat),
    CALL(chdir),   CALL(umask),   CALL(readlink),
};

static int is_stormy;
static volatile sig_atomic_t signals_left, signals_caught;

/* Asks for the next signal within about the time of one delegated call. A step gets only a few,
 * since under an endless storm a slow machine would restart one call for ever. */
static void set_timer(void) {
    struct itimerval timer = {.it_value.tv_usec = 1 + signals_caught * 37 % 120};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static void on_signal(int signal) {
    signals_caught++;
    if (--signals_left > 0)
        set_timer();
}

static char **saved_files;
static int opened_for_writing;

/* Each saved file holds one number. They are saved from the last to the first, each time with a
 * higher number, so none may be older than the first, which was read earlier. */
static void read_saved_files(void) {
    long first = 0;
    for (char **path = saved_files; *path; path++) {
        char text[32] = "";
        struct stat status;
        result(stat(*path, &status));
        int fd = result(open(*path, O_RDONLY));
        result(read(fd, text, sizeof text - 1));
        close(fd);
        if (path == saved_files)
            first = atol(text);
        printf(atol(text) >= first && strchr(text, '\n') ? " current" : " stale");
        fd = open(*path, O_WRONLY);
        if (path == saved_files)
            result(fd);
        else if (fd >= 0)
            opened_for_writing++;
        close(fd);
    }
}

/* Makes sure that a save falls between any two seeds. */
static void wait_for_a_save(void) {
    struct stat before, now;
    int fd = open(saved_files[0], O_RDONLY);
    need(fd >= 0 && !fstat(fd, &before), saved_files[0]);
    while (!stat(saved_files[0], &now) && now.st_ino == before.st_ino)
        usleep(1000);
    close(fd);
}

/* Writes a line in one call. A signal interrupts a write to a full pipe outside a sandbox too. */
static ssize_t write_line(void *unused, const char *line, size_t length) {
    return TEMP_FAILURE_RETRY(write(1, line, length));
}

static void play(const char *top, int seed, int steps) {
    umask(022);
    sprintf(arena, "%s/%d", top, seed);
    need(!mkdir(arena, 0777) && (fence = open(arena, O_RDONLY)) >= 0, arena);
    strcat(arena, "/arena");
    need(!mkdir(arena, 0777) && !chdir(arena) && !fchmod(fence, 0555), arena);
    for (size_t i = 0; i < COUNT(held); i++)
        need((held[i] = open(".", O_RDONLY)) >= 0, arena);
    state = seed * 0x9e3779b97f4a7c15u;
    for (int step = 0; step < steps; step++) {
        int chosen = below(COUNT(calls));
        printf("%d.%d %s", seed, step, calls[chosen].name);
        /* A timer that is still running is left alone. Steps that are quicker than it would put it off for ever. */
        if (is_stormy && __atomic_exchange_n(&signals_left, 4, __ATOMIC_SEQ_CST) <= 0)
            set_timer();
        calls[chosen].make();
        if (saved_files && step % 4 == 0)
            read_saved_files();
        putchar('\n');
    }
    for (size_t i = 0; i < COUNT(held); i++)
        close(held[i]);
    close(fence);
    if (saved_files)
        wait_for_a_save();
}

/* Opens everything up as it goes, once it has printed the mode. */
static void print_tree(const char *path) {
    struct stat status;
    char text[PATH_MAX];
    need(!lstat(path, &status), path);
    printf("%s", path);
    print_status(&status);
    if (S_ISLNK(status.st_mode)) {
        print_text(text, readlink(path, text, sizeof text));
    } else {
        need(!chmod(path, 0700), path);
        print_text(text, getxattr(path, "user.x", text, sizeof text));
        print_text(text, getxattr(path, "user.y", text, sizeof text));
        int fd = open(path, O_RDONLY);
        print_text(text, read(fd, text, sizeof text));
        close(fd);
    }
    putchar('\n');
    struct dirent **entries;
    int count = S_ISDIR(status.st_mode) ? scandir(path, &entries, NULL, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        snprintf(text, sizeof text, "%s/%s", path, entries[i]->d_name);
        if (entries[i]->d_name[0] != '.')
            print_tree(text);
    }
}

int main(int count, char **arguments) {
    char top[PATH_MAX / 4];
    need(getcwd(top, sizeof top) != NULL, "getcwd");
    if (count < 4) {
        print_tree(".");
        return 0;
    }
    stdout = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_line});
    setvbuf(stdout, NULL, _IOLBF, PIPE_BUF);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal}, NULL);
    is_stormy = count > 4 && !strcmp(arguments[4], "storm");
    saved_files = count > 5 ? arguments + 5 : NULL;
    for (int i = 0; i < atoi(arguments[2]); i++)
        play(top, atoi(arguments[1]) + i, atoi(arguments[3]));
    signal(SIGALRM, SIG_IGN);
    if (count > 4)
        fprintf(stderr, "%d\n", is_stormy ? signals_caught : opened_for_writing);
    return 0;
}
