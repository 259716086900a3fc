// Calls on files, with the flags, sizes and faults that their manual pages speak of.
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#define HERE ((long)AT_FDCWD)
#define REGULAR (1L << 32)

static int file, readable, pinned, folder, link_itself;
static struct stat status;

static long open2(int start, const char *path, long flags, long mode, long resolve) {
    struct open_how how = {flags, mode, resolve};
    return closed(SYS(openat2, start, path, &how, sizeof how));
}

static long flags_of(int fd) {
    int flags = fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_NOATIME | O_PATH);
    return fd < 0 ? fd : flags | fcntl(fd, F_GETFD) << 30 | close(fd);
}

static long mode_of(const char *path) { return lstat(path, &status) ?: (int)status.st_mode; }
static long time_of(const char *path) { return lstat(path, &status) ?: status.st_mtime; }

// Leaves the process no free descriptor, or two if some are to be `spare`.
static int crowded(int spare) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
    while (dup(file) >= 0) {}
    return spare ? close(62) ?: close(63) : 0;
}

static long size_of(const char *path) { return stat(path, &status) ?: status.st_size; }

static void opening_without_room(void) {
    CASE(put("precious", "text", 0644));
    APART(crowded(0) ?: open("precious", O_WRONLY | O_TRUNC));
    APART(crowded(0) ?: open("precious", O_WRONLY | O_TRUNC | O_CREAT, 0644));
    CASE(size_of("precious"));
    APART(crowded(0) ?: open("unborn", O_WRONLY | O_CREAT | O_EXCL, 0644));
    CASE(size_of("unborn"));
    APART(crowded(1) ?: open("precious", O_WRONLY | O_TRUNC));
    APART(crowded(0) ?: open("precious", O_WRONLY | O_CREAT, 0644));
    CASE(size_of("precious"));
}

static void searching(void) {
    int shut = open("shut", O_PATH);
    CASE(symlink("shut", "to-shut") ?: symlink("shut/.", "to-dot"));
    CASE(mode_of("shut/"));
    CASE(mode_of("shut/."));
    CASE(mode_of("shut/.//"));
    CASE(mode_of("shut/.."));
    CASE(mode_of("shut/./../file"));
    CASE(mode_of("to-shut/../file"));
    CASE(mode_of("folder/../file"));
    CASE(stat("to-shut", &status));
    CASE(stat("to-dot", &status));
    CASE(readlink("shut/.", buffer, 9));
    CASE(fstatat(shut, ".", &status, 0));
    CASE(fstatat(shut, "../file", &status, 0));
    CASE(open("shut/../never", O_CREAT | O_WRONLY, 0600));
    CASE(rmdir("shut/."));
    CASE(mkdir("between", 0700) ?: mkdir("between/deep", 0700));
    int deep = dup2(open("between/deep", O_RDONLY), 70);
    CASE(fstatat(deep, "../../file", &status, 0) ?: stat("/proc/self/fd/70/../../file", &status));
    CASE(chmod("between", 0600) ?: fstatat(deep, "../../file", &status, 0));
    CASE(fstatat(deep, "./.././..", &status, 0));
    CASE(fstatat(deep, "..", &status, 0));
    CASE(stat("/proc/self/fd/70/../../file", &status));
    CASE(stat("between/deep/../../file", &status));
    CASE(chmod("between", 0700));
}

// A default ACL takes the place of the umask, except for a socket that is bound.
static void inheriting(void) {
    struct { int version; struct { short tag, rights; int id; } entries[3]; } acl = {2, {{1, 7}, {4, 7}, {32, 5}}};
    CASE(mkdir("team", 0755) ?: setxattr("team", "system.posix_acl_default", &acl, sizeof acl, 0));
    umask(077);
    CASE(mkdir("team/folder", 0777) ?: mode_of("team/folder"));
    CASE(mknod("team/node", S_IFSOCK | 0666, 0) ?: mode_of("team/node"));
    CASE(put("team/file", "", 0666) ?: mode_of("team/file"));
    CASE(bind(socket(AF_UNIX, SOCK_STREAM, 0), &(struct sockaddr){AF_UNIX, "team/bound"}, 16) ?: mode_of("team/bound"));
    CASE(put("private", "", 0666) ?: mode_of("private"));
    umask(022);
}

static void opening(void) {
    CASE(open(BAD, O_RDONLY));
    CASE(open("", O_RDONLY));
    CASE(open(at_edge("file", 4), O_RDONLY));
    CASE(closed(open(at_edge("file", 5), O_RDONLY)));
    CASE(open(repeated('a', 255), O_RDONLY));
    CASE(open(repeated('a', 256), O_RDONLY));
    CASE(open(repeated('a', 256), O_CREAT | O_WRONLY, 0600));
    CASE(open(repeated('/', 4096), O_RDONLY));
    CASE(closed(SYS(openat, NOISY(folder), "inner", NOISY(O_RDONLY), 0)));
    CASE(closed(SYS(openat, NOISY(AT_FDCWD), "noisy", NOISY(O_CREAT | O_WRONLY), NOISY(0170640))));
    CASE(mode_of("noisy"));
    CASE(openat(CLOSED, "file", O_RDONLY));
    CASE(openat(-5, "file", O_RDONLY));
    CASE(openat(CLOSED, "", O_RDONLY));
    CASE(closed(openat(CLOSED, "/dev/null", O_RDONLY)));
    CASE(openat(file, "x", O_RDONLY));
    CASE(openat(file, ".", O_RDONLY));
    CASE(openat(link_itself, "x", O_RDONLY));
    CASE(flags_of(open("file", O_ACCMODE)));
    CASE(flags_of(open("file", O_WRONLY | O_APPEND | O_DSYNC | O_CLOEXEC)));
    CASE(flags_of(open("file", O_RDONLY | O_NONBLOCK | O_NOATIME | O_SYNC)));
    CASE(flags_of(open("file", O_RDONLY | O_EXCL | 0x40000000)));
    CASE(flags_of(open("file", O_PATH | O_WRONLY | O_TRUNC | O_APPEND)));
    CASE(fcntl(readable, F_GETFL) & O_NOFOLLOW);
    CASE(open("absent", O_PATH | O_CREAT, 0600));
    CASE(open("link", O_PATH | O_NOFOLLOW | O_DIRECTORY));
    CASE(open("link", O_NOFOLLOW));
    CASE(open("link", O_NOFOLLOW | O_CREAT | O_WRONLY, 0600));
    CASE(open("dangling", O_CREAT | O_EXCL | O_WRONLY, 0600));
    CASE(open("loop", O_CREAT | O_WRONLY, 0600));
    CASE(open("folder", O_CREAT, 0600));
    CASE(open("folder/.", O_CREAT | O_EXCL, 0600));
    CASE(open("folder", O_TMPFILE, 0600));
    CASE(open("file", O_TMPFILE | O_RDWR, 0600));
    CASE(open("fifo", O_WRONLY | O_NONBLOCK));
    CASE(flags_of(open("fifo", O_RDWR)));
    CASE(open("socket", O_RDONLY));
    CASE(open("/usr/bin", O_NOATIME));
    APART(interrupting() ?: open("fifo", O_RDONLY));
    APART(interrupting() ?: open("fifo", O_WRONLY));
    APART(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) ?: open("file", O_RDONLY));
    CASE(fcntl(open("folder", O_PATH | O_DIRECTORY), F_GETFL));
    CASE(SYS(getdents64, open("folder", O_PATH), buffer, 999L));
    CASE(fchmod(open("folder", O_PATH), 0755));
    CASE(fcntl(open("fresh", O_CREAT | O_NOFOLLOW | O_WRONLY, 0600), F_GETFL));
}

static void opening_with_how(void) {
    static long larger[600];
    char held[32];
    sprintf(held, "self/fd/%d", file);
    CASE(SYS(openat2, HERE, "file", larger, 23L));
    CASE(closed(SYS(openat2, HERE, "file", larger, 4096L)));
    CASE(SYS(openat2, HERE, "file", at_edge(larger, 24), 4097L));
    CASE(SYS(openat2, HERE, "file", (long[]){0, 0, 0, 1}, 32L));
    CASE(SYS(openat2, HERE, "file", BAD, 24L));
    CASE(open2(HERE, "file", 1L << 50, 0, 0));
    CASE(open2(HERE, "file", O_RDONLY, 0600, 0));
    CASE(open2(HERE, "file", O_CREAT, 010000, 0));
    CASE(open2(HERE, "file", O_PATH | O_RDWR, 0, 0));
    CASE(open2(HERE, "file", 0, 0, 1L << 40));
    CASE(open2(HERE, "file", 0, 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT));
    CASE(open2(HERE, "file", O_CREAT, 0600, RESOLVE_CACHED));
    CASE(open2(HERE, "link", REGULAR, 0, 0));
    CASE(open2(HERE, "link", REGULAR | O_NOFOLLOW, 0, 0));
    CASE(open2(HERE, "fifo", REGULAR, 0, 0));
    CASE(open2(HERE, "folder", REGULAR | O_WRONLY, 0, 0));
    CASE(open2(HERE, "folder", REGULAR | O_CREAT, 0, 0));
    CASE(open2(HERE, "folder", REGULAR | O_DIRECTORY, 0, 0));
    CASE(open2(HERE, "/dev/null", REGULAR | O_CREAT, 0, 0));
    CASE(open2(HERE, "regular", REGULAR | O_CREAT, 0600, 0));
    CASE(open2(HERE, "link", 0, 0, RESOLVE_NO_SYMLINKS));
    CASE(open2(HERE, "link", O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS));
    CASE(open2(folder, "../file", 0, 0, RESOLVE_BENEATH));
    CASE(open2(folder, "/inner", 0, 0, RESOLVE_BENEATH));
    CASE(open2(folder, "/../inner", 0, 0, RESOLVE_IN_ROOT));
    CASE(open2(folder, "/made", O_CREAT, 0600, RESOLVE_IN_ROOT) ?: mode_of("folder/made"));
    CASE(open2(HERE, "folder/inner", 0, 0, RESOLVE_NO_XDEV));
    CASE(open2(HERE, "/proc/self/status", 0, 0, RESOLVE_NO_XDEV));
    CASE(open2(open("/dev", O_PATH), "../proc/sys/../../dev", O_PATH, 0, RESOLVE_NO_XDEV));
    CASE(open2(open("/proc", O_PATH), held, 0, 0, RESOLVE_NO_MAGICLINKS));
    CASE(open2(open("/proc", O_PATH), held, 0, 0, RESOLVE_BENEATH));
    CASE(open2(open("/proc", O_PATH), held, 0, 0, RESOLVE_IN_ROOT));
}

static void looking(void) {
    int watcher = inotify_init();
    CASE(SYS(newfstatat, HERE, "file", BAD, 0));
    CASE(SYS(newfstatat, HERE, "file", at_edge(&status, sizeof status), NOISY(AT_NO_AUTOMOUNT)));
    CASE(SYS(newfstatat, HERE, "file", at_edge(&status, sizeof status - 1), 0));
    CASE(SYS(newfstatat, HERE, "file", &status, 1));
    CASE(SYS(newfstatat, HERE, "", &status, AT_EMPTY_PATH));
    CASE(SYS(newfstatat, file, "", &status, 0));
    CASE(SYS(newfstatat, CLOSED, "", &status, AT_EMPTY_PATH));
    CASE(SYS(newfstatat, link_itself, "", &status, AT_EMPTY_PATH) ?: status.st_mode);
    CASE(SYS(statx, HERE, "file", 0, NOISY(STATX_ALL), at_edge(buffer, 256)));
    CASE(SYS(statx, HERE, "file", 0, STATX_ALL, at_edge(buffer, 255)));
    CASE(SYS(statx, HERE, "file", AT_STATX_FORCE_SYNC | AT_STATX_DONT_SYNC, 0, buffer));
    CASE(SYS(statx, HERE, "file", 0, STATX__RESERVED, buffer));
    CASE(SYS(statfs, "file", at_edge(buffer, sizeof(struct statfs))));
    CASE(SYS(statfs, "file", at_edge(buffer, sizeof(struct statfs) - 1)));
    CASE(SYS(faccessat, HERE, "file", NOISY(R_OK | W_OK)));
    CASE(SYS(faccessat, HERE, "absent", 8));
    CASE(SYS(faccessat2, HERE, "file", X_OK, AT_EACCESS));
    CASE(SYS(faccessat2, HERE, "dangling", W_OK, AT_SYMLINK_NOFOLLOW));
    CASE(SYS(faccessat2, pinned, "", R_OK, AT_EMPTY_PATH));
    CASE(SYS(faccessat2, HERE, "file", R_OK, 1));
    CASE(SYS(readlinkat, HERE, "link", buffer, NOISY(2)));
    CASE(SYS(readlinkat, HERE, "link", buffer, 0));
    CASE(SYS(readlinkat, HERE, "link", buffer, -1));
    CASE(SYS(readlinkat, HERE, "link", BAD, 9));
    CASE(SYS(readlinkat, HERE, "link/", buffer, 9));
    CASE(SYS(readlinkat, link_itself, "", buffer, 9));
    CASE(SYS(readlinkat, file, "", buffer, 9));
    CASE(SYS(getcwd, buffer, 0L));
    CASE(SYS(getcwd, BAD, 4096L));
    CASE(SYS(getcwd, buffer, 1L << 32) == (long)strlen(buffer) + 1);
    APART(chdir("file"));
    APART(chdir("shut"));
    APART(fchdir(file));
    APART(fchdir(AT_FDCWD));
    APART(SYS(fchdir, NOISY(open("folder", O_PATH))) ?: access("inner", F_OK));
    CASE(inotify_add_watch(watcher, "file", 0));
    CASE(inotify_add_watch(watcher, "file", IN_OPEN | IN_ONLYDIR));
    CASE(inotify_add_watch(watcher, "dangling", IN_ATTRIB | IN_DONT_FOLLOW));
    CASE(inotify_add_watch(watcher, "dangling", IN_ATTRIB | IN_DONT_FOLLOW | IN_MASK_CREATE));
    CASE(inotify_add_watch(file, "file", IN_OPEN));
    CASE(inotify_add_watch(CLOSED, "file", IN_OPEN));
}

static void naming(void) {
    CASE(SYS(mkdirat, HERE, "new", NOISY(0177777)) ?: mode_of("new"));
    CASE(mkdir("dangling/", 0700));
    CASE(SYS(mknodat, HERE, "node", NOISY(S_IFIFO | 04666), 7) ?: mode_of("node"));
    CASE(mknod("odd", S_IFLNK, 0));
    CASE(mknod("odd", S_IFDIR, 0));
    CASE(mknod("odd", S_IFCHR, 0x103));
    CASE(mknod("file", S_IFCHR, 0x103));
    CASE(symlink("", "odd"));
    CASE(symlink(repeated('a', 4096), "odd"));
    CASE(symlink("x", "odd/"));
    CASE(unlinkat(AT_FDCWD, "file", 1));
    CASE(SYS(unlinkat, HERE, "new", NOISY(AT_REMOVEDIR)));
    CASE(linkat(AT_FDCWD, "file", AT_FDCWD, "odd", AT_SYMLINK_NOFOLLOW));
    CASE(linkat(AT_FDCWD, "folder", AT_FDCWD, "odd", 0));
    CASE(SYS(linkat, HERE, "link", HERE, "hard", NOISY(AT_SYMLINK_FOLLOW)) ?: mode_of("hard"));
    CASE(rename("hard", "file") ?: unlink("hard"));
    CASE(renameat2(AT_FDCWD, "file", AT_FDCWD, "link", RENAME_NOREPLACE | RENAME_EXCHANGE));
    CASE(renameat2(AT_FDCWD, "file", AT_FDCWD, "odd", 64));
    CASE(SYS(renameat2, HERE, "file", HERE, "odd", NOISY(RENAME_EXCHANGE)));
    CASE(rename("folder", "folder/within"));
    CASE(rename("file", BAD));
}

static void metadata(void) {
    struct timespec omitted[] = {{0, UTIME_OMIT}, {0, UTIME_OMIT}}, early[] = {{-5, 0}, {-7, 0}};
    int ends[2], flags = 0;
    CASE(SYS(fchmod, NOISY(readable), NOISY(0170644)) ?: mode_of("file"));
    CASE(fchmod(AT_FDCWD, 0700));
    CASE(fchmod(pinned, 0644));
    CASE(fchmod(open("file", O_ACCMODE), 0644));
    CASE(fchmod(socket(AF_UNIX, SOCK_STREAM, 0), 0600));
    CASE(pipe(ends) ?: fchmod(ends[0], 0600));
    CASE(fchown(pinned, -1, -1));
    CASE(fchownat(pinned, "", -1, -1, AT_EMPTY_PATH));
    CASE(SYS(fchownat, HERE, "dangling", NOISY(-1), NOISY(getgid()), AT_SYMLINK_NOFOLLOW));
    CASE(fchownat(AT_FDCWD, "file", -1, -1, 1));
    CASE(SYS(utimensat, HERE, "link", early, AT_SYMLINK_NOFOLLOW) ?: time_of("link"));
    CASE(SYS(utimensat, HERE, "absent", omitted, 0));
    CASE(SYS(utimensat, HERE, "file", (long[]){0, 1000000000, 0, 0}, 0));
    CASE(SYS(utimensat, HERE, "file", BAD, 0));
    CASE(SYS(utimensat, HERE, NULL, NULL, 0));
    CASE(SYS(utimensat, readable, NULL, NULL, 0));
    CASE(SYS(utimensat, readable, NULL, NULL, AT_SYMLINK_NOFOLLOW));
    CASE(SYS(utimensat, pinned, NULL, NULL, 0));
    CASE(SYS(utimensat, pinned, "", NULL, AT_EMPTY_PATH));
#ifdef __x86_64__
    CASE(SYS(utimes, "file", (long[]){0, 1000000, 0, 0}));
    CASE(SYS(utime, "file", at_edge((long[]){3, 4}, 16)) ?: time_of("file"));
    CASE(SYS(futimesat, readable, NULL, (long[]){5, 0, 6, 0}) ?: time_of("file"));
#endif
    CASE(ioctl(pinned, FS_IOC_SETFLAGS, &flags));
    CASE(ioctl(file, FS_IOC_SETFLAGS, BAD));
    CASE(ioctl(readable, FS_IOC_GETFLAGS, &flags) ?: ioctl(readable, FS_IOC_SETFLAGS, at_edge(&(int){flags | FS_NODUMP_FL}, 4)));
    CASE(ioctl(readable, FS_IOC_GETFLAGS, &flags) ?: flags & FS_NODUMP_FL);
    CASE(ioctl(file, FS_IOC_SETFLAGS, &(int){flags | FS_IMMUTABLE_FL}));
    CASE(ioctl(folder, FS_IOC_FSGETXATTR, buffer) ?: ioctl(folder, FS_IOC_FSSETXATTR, at_edge(buffer, sizeof(struct fsxattr))));
    CASE(ioctl(ends[0], FS_IOC_SETFLAGS, &flags));
    CASE(ioctl(file, FIOASYNC, &(int){1}));
    CASE(setxattr("file", "user.a", "value", 5, XATTR_REPLACE));
    CASE(SYS(setxattr, "file", "user.a", "value", 5L, NOISY(XATTR_CREATE)));
    CASE(setxattr("file", "user.a", "value", 5, 4));
    CASE(setxattr("file", "user.empty", NULL, 0, 0));
    CASE(setxattr("file", "user.a", buffer, 65537, 0));
    CASE(setxattr("file", "", "", 0, 0));
    CASE(lsetxattr("link", "user.a", "", 0, 0));
    CASE(getxattr("file", repeated('a', 256), buffer, 9));
    CASE(getxattr("file", "user.a", NULL, 0));
    CASE(getxattr("file", "user.a", buffer, 4));
    CASE(SYS(getxattr, "file", "user.a", buffer, 1L << 40));
    CASE(SYS(getxattr, "file", "user.a", BAD, 5L));
    CASE(SYS(getxattr, "file", "user.empty", BAD, 5L));
    CASE(listxattr("file", NULL, 0));
    CASE(listxattr("file", buffer, 1));
    CASE(fgetxattr(pinned, "user.a", buffer, 9));
    CASE(flistxattr(pinned, buffer, 99));
    CASE(fsetxattr(pinned, "user.b", "", 0, 0));
    CASE(fremovexattr(pinned, "user.a"));
    CASE(removexattr("file", "user.absent"));
}

static void sizes_and_locks(void) {
    struct rlimit unlimited, small = {4096, RLIM_INFINITY};
    int appending = open("file", O_WRONLY | O_APPEND);
    CASE(SYS(truncate, "absent", -1L));
    CASE(truncate("fifo", 0));
    CASE(truncate("file", 1L << 32) ?: stat("file", &status) ?: status.st_size);
    CASE(ftruncate(readable, 0));
    CASE(ftruncate(pinned, 0));
    CASE(fallocate(readable, 0, 0, 1));
    CASE(fallocate(file, 0, 0, 0));
    CASE(SYS(fcntl, appending, NOISY(F_SETFL), NOISY(O_NONBLOCK)) ?: flags_of(appending));
    catch(SIGXFSZ);
    getrlimit(RLIMIT_FSIZE, &unlimited);
    CASE(setrlimit(RLIMIT_FSIZE, &small));
    CASE(truncate("file", 90000) ?: signalled());
    CASE(ftruncate(file, 80000) ?: signalled());
    CASE(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 99000) ?: signalled());
    CASE(truncate("file", 90000));
    CASE(signalled());
    CASE(ftruncate(file, 90000));
    CASE(signalled());
    CASE(fallocate(file, 0, 0, 90000));
    CASE(signalled());
    CASE(ftruncate(readable, 90000));
    CASE(ftruncate(file, -1));
    CASE(fallocate(file, 0, -1, 1));
    CASE(signalled());
    CASE(setrlimit(RLIMIT_FSIZE, &unlimited) ?: ftruncate(file, 0));
    CASE(SYS(flock, NOISY(readable), NOISY(LOCK_EX)));
    CASE(flock(file, LOCK_EX | LOCK_NB));
    CASE(flock(pinned, LOCK_EX));
    APART(interrupting() ?: flock(file, LOCK_EX));
    CASE(memfd_create(repeated('a', 250), 0));
    CASE(flags_of(SYS(memfd_create, repeated('a', 249), NOISY(MFD_CLOEXEC))));
    CASE(memfd_create(BAD, 0));
}

static void cases(void) {
    umask(022);
    mkdir("folder", 0755), mkdir("shut", 0), mkfifo("fifo", 0600), mknod("socket", S_IFSOCK | 0600, 0);
    put("file", "text", 0644), put("folder/inner", "text", 0644);
    symlink("file", "link"), symlink("absent", "dangling"), symlink("loop", "loop");
    file = open("file", O_RDWR), readable = open("file", O_RDONLY), pinned = open("file", O_PATH);
    folder = open("folder", O_RDONLY), link_itself = open("link", O_PATH | O_NOFOLLOW);
    opening();
    opening_with_how();
    opening_without_room();
    searching();
    inheriting();
    looking();
    naming();
    metadata();
    sizes_and_locks();
    rmdir("shut");
}
