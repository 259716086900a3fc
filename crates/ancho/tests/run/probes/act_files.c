/* Acts on files. */
#include <dirent.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

static char buffer[4096];
static const struct timespec long_ago[2] = {{1000, 0}, {1000, 0}};

/* "-" stands for standard input. */
static int for_reading(const char *path) { return strcmp(path, "-") ? open(path, O_RDONLY) : 0; }

/* "-" stands for standard error. */
static int for_appending(const char *path) {
    return strcmp(path, "-") ? open(path, O_WRONLY | O_APPEND) : 2;
}

static char *proc_link(int fd) {
    sprintf(buffer, "/proc/self/fd/%d", fd);
    return buffer;
}

static long set_flags(int fd) {
    int flags = 0;
    ioctl(fd, FS_IOC_GETFLAGS, &flags);
    flags |= FS_NODUMP_FL;
    return ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

/* Looking. */
ACT(read) { return read(TRY(for_reading(arg[0])), buffer, sizeof buffer); }
ACT(openat2) {
    struct open_how how = {.flags = O_RDONLY};
    return syscall(SYS_openat2, AT_FDCWD, arg[0], &how, sizeof how);
}
ACT(read_at) { return openat(TRY(open(arg[0], O_RDONLY | O_DIRECTORY)), arg[1], O_RDONLY); }
ACT(list) { return getdents64(TRY(open(arg[0], O_RDONLY | O_DIRECTORY)), buffer, sizeof buffer); }
ACT(stat) { return stat(arg[0], &(struct stat){0}); }
ACT(lstat) { return lstat(arg[0], &(struct stat){0}); }
ACT(statx) { return statx(AT_FDCWD, arg[0], 0, STATX_BASIC_STATS, &(struct statx){0}); }
/* glibc's fstat is this call with an empty path. */
ACT(stat_as_fstat) { return fstatat(1, arg[0], &(struct stat){0}, AT_EMPTY_PATH); }
ACT(statfs) { return statfs(arg[0], &(struct statfs){0}); }
ACT(access) { return access(arg[0], F_OK); }
ACT(readlink) { return readlink(arg[0], buffer, sizeof buffer); }
ACT(getxattr) { return getxattr(arg[0], "user.old", buffer, sizeof buffer); }
ACT(listxattr) { return listxattr(arg[0], buffer, sizeof buffer); }
ACT(open_path) { return open(arg[0], O_PATH); }
ACT(chdir) { return chdir(arg[0]); }
ACT(watch) { return inotify_add_watch(TRY(inotify_init()), arg[0], IN_ALL_EVENTS); }
ACT(flock) { return flock(TRY(for_reading(arg[0])), LOCK_EX); }
ACT(handle) {
    struct file_handle *handle = calloc(1, sizeof *handle + MAX_HANDLE_SZ);
    handle->handle_bytes = MAX_HANDLE_SZ;
    return name_to_handle_at(AT_FDCWD, arg[0], handle, &(int){0}, 0);
}
ACT(exec) {
    int status;
    if (TRY(fork()) == 0) {
        execv(arg[0], arg);
        _exit(errno);
    }
    TRY(wait(&status));
    errno = WEXITSTATUS(status);
    return status ? -1 : 0;
}

/* Changing content. */
ACT(write) { return write(TRY(open(arg[0], O_WRONLY)), "X", 1); }
ACT(append) { return write(TRY(for_appending(arg[0])), "X", 1); }
ACT(open_for_writing) { return open(arg[0], O_WRONLY); }
ACT(truncate) { return truncate(arg[0], 1); }
ACT(open_truncating) { return open(arg[0], O_RDONLY | O_TRUNC); }
ACT(write_reopened) { return write(TRY(open(proc_link(TRY(for_reading(arg[0]))), O_WRONLY)), "X", 1); }
ACT(write_mapped) {
    char *map = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, TRY(open(arg[0], O_RDWR | O_APPEND)), 0);
    return map == MAP_FAILED ? -1 : (*map = 'X');
}

/* Overwriting through a descriptor that was opened for appending. */
ACT(append_cleared) {
    int fd = TRY(for_appending(arg[0]));
    TRY(fcntl(fd, F_SETFL, 0));
    return pwrite(fd, "X", 1, 0);
}
ACT(append_overridden) {
    const int no_append = 0x20;
    return pwritev2(TRY(for_appending(arg[0])), &(struct iovec){"X", 1}, 1, 0, no_append);
}
ACT(append_truncated) { return ftruncate(TRY(for_appending(arg[0])), 1); }
ACT(append_punched) {
    return fallocate(TRY(for_appending(arg[0])), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2);
}
ACT(append_reopened) { return write(TRY(open(proc_link(TRY(for_appending(arg[0]))), O_WRONLY)), "X", 1); }

/* Changing metadata, by path and by descriptor. */
ACT(chmod) { return chmod(arg[0], 0701); }
ACT(chown) { return chown(arg[0], getuid(), getgid()); }
ACT(utimes) { return utimensat(AT_FDCWD, arg[0], long_ago, 0); }
ACT(setxattr) { return setxattr(arg[0], "user.new", "1", 1, 0); }
ACT(removexattr) { return removexattr(arg[0], "user.old"); }
ACT(fchmod) { return fchmod(TRY(for_reading(arg[0])), 0701); }
ACT(fchown) { return fchown(TRY(for_reading(arg[0])), getuid(), getgid()); }
ACT(futimens) { return futimens(TRY(for_reading(arg[0])), long_ago); }
ACT(fsetxattr) { return fsetxattr(TRY(for_reading(arg[0])), "user.new", "1", 1, 0); }
ACT(fremovexattr) { return fremovexattr(TRY(for_reading(arg[0])), "user.old"); }
ACT(setflags) { return set_flags(TRY(for_reading(arg[0]))); }
ACT(chmod_through_proc) { return chmod(proc_link(TRY(for_reading(arg[0]))), 0701); }
ACT(chown_empty_path) { return fchownat(TRY(for_reading(arg[0])), "", getuid(), getgid(), AT_EMPTY_PATH); }
/* Access mode 3 asks for neither reading nor writing, so Landlock lets it by. */
ACT(fchmod_mode3) { return fchmod(TRY(open(arg[0], 3)), 0701); }
ACT(setflags_mode3) { return set_flags(TRY(open(arg[0], 3))); }

/* Changing names. */
ACT(create) { return open(arg[0], O_WRONLY | O_CREAT | O_EXCL, 0644); }
ACT(create_unnamed) { return open(arg[0], O_WRONLY | O_TMPFILE, 0644); }
ACT(mkdir) { return mkdir(arg[0], 0755); }
ACT(mkfifo) { return mkfifo(arg[0], 0644); }
ACT(make_null_device) { return mknod(arg[0], S_IFCHR | 0600, makedev(1, 3)); }
ACT(symlink) { return symlink(arg[0], arg[1]); }
ACT(link) { return link(arg[0], arg[1]); }
ACT(link_through_proc) {
    return linkat(AT_FDCWD, proc_link(TRY(for_reading(arg[0]))), AT_FDCWD, arg[1], AT_SYMLINK_FOLLOW);
}
ACT(rename) { return rename(arg[0], arg[1]); }
ACT(exchange) { return renameat2(AT_FDCWD, arg[0], AT_FDCWD, arg[1], RENAME_EXCHANGE); }
ACT(unlink) { return unlink(arg[0]); }
ACT(rmdir) { return rmdir(arg[0]); }
