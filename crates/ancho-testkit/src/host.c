/* host KIND PROGRAM [ARG]...: runs PROGRAM as if on a more restrictive host. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAMESPACES                                                                 \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
     CLONE_NEWPID | CLONE_NEWNET)

static struct sock_filter code[128];
static unsigned short length;

static void emit(unsigned short op, unsigned value, unsigned char yes, unsigned char no) {
    code[length++] = (struct sock_filter){op, yes, no, value};
}

static void refuse(int call, int error) {
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error, 0, 0);
}

static void refuse_mounts(int error) {
    const int calls[] = {SYS_mount,   SYS_umount2,    SYS_pivot_root, SYS_open_tree, SYS_fsopen,
                         SYS_fsmount, SYS_move_mount, SYS_fspick,     SYS_fsconfig,  SYS_mount_setattr};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        refuse(calls[i], error);
}

static void container(void) {
    refuse_mounts(EPERM);
    refuse(SYS_unshare, EPERM);
    refuse(SYS_setns, EPERM);
    refuse(SYS_pidfd_getfd, EPERM);
    refuse(SYS_kcmp, EPERM);
    refuse(SYS_clone3, ENOSYS);
    emit(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3);
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0]), 0, 0);
    emit(BPF_JMP | BPF_JSET | BPF_K, NAMESPACES, 0, 1);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM, 0, 0);
}

static void no_landlock(void) {
    refuse(SYS_landlock_create_ruleset, ENOSYS);
    refuse(SYS_landlock_add_rule, ENOSYS);
    refuse(SYS_landlock_restrict_self, ENOSYS);
}

/* Leaves a child that holds a listener until this process ends, and continues every call. */
static int listen_above(void) {
    const int calls[] = {SYS_bind, SYS_openat, SYS_unlinkat};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        emit(BPF_JMP | BPF_JEQ | BPF_K, calls[i], 0, 1);
        emit(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF, 0, 0);
    }
    emit(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
    struct sock_fprog program = {length, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    pid_t parent = getpid();
    if (listener < 0 || fork() != 0)
        return listener < 0 ? -1 : close(listener);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    for (int fd = 0; fd < listener; fd++)
        close(fd);
    while (getppid() == parent) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
            struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
            ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
        }
    }
    _exit(0);
}

static int install(void) {
    struct sock_fprog program = {length, code};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 99;
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    if (!strcmp(argv[1], "container"))
        container();
    else if (!strcmp(argv[1], "no-mounts"))
        refuse_mounts(EACCES);
    else if (!strcmp(argv[1], "no-landlock"))
        no_landlock();
    else if (strcmp(argv[1], "listener") || listen_above() != 0)
        return 99;
    else
        length = 0;
    emit(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
    /* Root does without no_new_privs, so that its tests can tell whether ancho sets it. */
    if (install() == 0 || (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install() == 0))
        execvp(argv[2], argv + 2);
    perror("host");
    return 99;
}
