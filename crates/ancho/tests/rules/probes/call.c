/* call VERB[:OPERAND]...: makes one raw system call for each, and prints "ok" or its errno. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* An old call, or on a processor that lacks it, the call that has replaced it. */
#ifdef __x86_64__
#define OLD(old, new) (old)
#else
#define OLD(old, new) (new)
#endif
#define OPEN(...) OLD(syscall(SYS_open, __VA_ARGS__), syscall(SYS_openat, AT_FDCWD, __VA_ARGS__))

static long reach(const char *verb, const char *where) {
    struct sockaddr_in in = {.sin_family = AF_INET, .sin_port = htons(atoi(where))};
    in.sin_addr.s_addr = htonl(strcmp(verb, "connect-any") ? INADDR_LOOPBACK : INADDR_ANY);
    struct iovec data = {"x", 1};
    struct msghdr message = {.msg_name = &in, .msg_namelen = sizeof in, .msg_iov = &data, .msg_iovlen = 1};
    if (!strcmp(verb, "sendto"))
        return sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&in, sizeof in);
    if (!strcmp(verb, "sendmsg"))
        return sendmsg(socket(AF_INET, SOCK_DGRAM, 0), &message, 0);
    return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&in, sizeof in);
}

static long bind_unix(const char *path) {
    struct sockaddr_un un = {.sun_family = AF_UNIX};
    snprintf(un.sun_path, sizeof un.sun_path, "%s", path);
    return bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&un, sizeof un);
}

/* Installs a filter that answers `call` with `action`. */
static long filter(int call, unsigned action, unsigned flags) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static long make(const char *verb, char *path);

/* Makes a call in a child, whose death by a signal counts as ECHILD. */
static long in_child(char *call) {
    int status;
    pid_t child = OLD(syscall(SYS_fork), fork());
    if (child == 0) {
        char *verb = strsep(&call, ":");
        _exit(make(verb, call) < 0 ? errno : 0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return -1;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : ECHILD;
    return errno ? -1 : 0;
}

static long make(const char *verb, char *path) {
#define VERB(name, call) \
    if (!strcmp(verb, name)) \
    return call
    struct open_how reading = {.flags = O_RDONLY}, creating = {.flags = O_WRONLY | O_CREAT, .mode = 0600};
    struct stat status;
    char buffer[256];
    VERB("open", OPEN(path, O_RDONLY));
    VERB("openat", syscall(SYS_openat, open(".", O_RDONLY), path, O_RDONLY));
    VERB("openat2", syscall(SYS_openat2, AT_FDCWD, path, &reading, sizeof reading));
    VERB("write", syscall(SYS_openat, AT_FDCWD, path, O_WRONLY));
    VERB("update", OPEN(path, O_RDWR));
    VERB("empty", OPEN(path, O_RDONLY | O_TRUNC));
    VERB("creat", OLD(syscall(SYS_creat, path, 0600), creat(path, 0600)));
    VERB("create", OPEN(path, O_WRONLY | O_CREAT, 0600));
    VERB("createat", syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT, 0600));
    VERB("createat2", syscall(SYS_openat2, AT_FDCWD, path, &creating, sizeof creating));
    VERB("unlink", OLD(syscall(SYS_unlink, path), unlink(path)));
    VERB("unlinkat", syscall(SYS_unlinkat, AT_FDCWD, path, 0));
    VERB("rmdir", OLD(syscall(SYS_rmdir, path), rmdir(path)));
    VERB("rmdirat", syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR));
    VERB("mkdir", OLD(syscall(SYS_mkdir, path, 0700), mkdir(path, 0700)));
    VERB("stat", OLD(syscall(SYS_stat, path, &status), stat(path, &status)));
    VERB("statat", syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0));
    VERB("statx", syscall(SYS_statx, AT_FDCWD, path, 0, 0, buffer));
    VERB("access", OLD(syscall(SYS_access, path, F_OK), access(path, F_OK)));
    VERB("chmod", OLD(syscall(SYS_chmod, path, 0700), chmod(path, 0700)));
    VERB("fchmod", syscall(SYS_fchmod, open(path, O_RDONLY), 0700));
    VERB("ftruncate", syscall(SYS_ftruncate, open(path, O_WRONLY), 0));
    VERB("fchdir", syscall(SYS_fchdir, open(path, O_RDONLY)));
    VERB("rename-from", OLD(syscall(SYS_rename, path, "elsewhere"), rename(path, "elsewhere")));
    VERB("rename-to", syscall(SYS_renameat, AT_FDCWD, "spare", AT_FDCWD, path));
    VERB("link", OLD(syscall(SYS_link, path, "linked"), link(path, "linked")));
    VERB("umask", syscall(SYS_umask, strtoul(path, NULL, 0)));
    VERB("uname", syscall(SYS_uname, malloc(1024)));
    VERB("dup", syscall(SYS_dup3, 1, 50, 0));
    VERB("socket", syscall(SYS_socket, AF_UNIX, SOCK_DGRAM, 0));
    VERB("bind", bind_unix(path));
    VERB("child", in_child(path));
    VERB("trace-me", ptrace(PTRACE_TRACEME, 0, 0, 0));
    VERB("own-listener", filter(OLD(SYS_open, SYS_openat), SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER));
    VERB("own-trace", filter(OLD(SYS_open, SYS_openat), SECCOMP_RET_TRACE | 7, 0));
    VERB("no-ppoll", filter(SYS_ppoll, SECCOMP_RET_ERRNO, 0));
    return reach(verb, path);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char *operand = argv[i], *verb = strsep(&operand, ":");
        puts(make(verb, operand) < 0 ? strerrorname_np(errno) : "ok");
        fflush(stdout);
    }
    return 0;
}
