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

static struct sock_filter code[512];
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

/* Refuses `call` unless its first argument is among the `allowed`. */
static void allow_only(int call, const unsigned *allowed, unsigned char count) {
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 0, count + 3);
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0]), 0, 0);
    for (unsigned char i = 0; i < count; i++)
        emit(BPF_JMP | BPF_JEQ | BPF_K, allowed[i], count - i, 0);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM, 0, 0);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
}

/* What Docker's default profile does with each call of x86-64, given the default capabilities. */
static void container(void) {
    /* The calls from 424 on have one number everywhere, and the C library may not name them. */
    enum { SET_MEMPOLICY_HOME_NODE = 450, LSM_GET_SELF_ATTR = 459, LSM_SET_SELF_ATTR, LSM_LIST_MODULES, LAST_KNOWN = 466 };
    const int calls[] = {
        SYS_unshare, SYS_setns, SYS_pidfd_getfd, SYS_kcmp, SYS_process_madvise, SYS_open_by_handle_at,
        SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_bpf, SYS_perf_event_open,
        SYS_userfaultfd, SYS_fanotify_init, SYS_add_key, SYS_request_key, SYS_keyctl,
        SYS_mbind, SYS_set_mempolicy, SYS_get_mempolicy, SYS_migrate_pages, SYS_move_pages, SET_MEMPOLICY_HOME_NODE,
        LSM_GET_SELF_ATTR, LSM_SET_SELF_ATTR, LSM_LIST_MODULES,
        SYS_syslog, SYS_vhangup, SYS_acct, SYS_settimeofday, SYS_clock_settime, SYS_swapon, SYS_swapoff,
        SYS_reboot, SYS_sethostname, SYS_setdomainname, SYS_init_module, SYS_finit_module, SYS_delete_module,
        SYS_kexec_load, SYS_kexec_file_load, SYS_quotactl, SYS_quotactl_fd, SYS_nfsservctl, SYS_lookup_dcookie,
#ifdef __x86_64__
        SYS_uselib, SYS_ustat, SYS_sysfs, SYS__sysctl, SYS_iopl, SYS_ioperm, SYS_create_module, SYS_get_kernel_syms,
        SYS_query_module, SYS_getpmsg, SYS_putpmsg, SYS_afs_syscall, SYS_tuxcall, SYS_security, SYS_vserver,
        336, /* uprobe */
#endif
    };
    const unsigned personas[] = {0, 8, 0x20000, 0x20008, 0xffffffff};
    const unsigned families[] = {0,  1,  2,  7,  8,  9,  10, 13, 14, 15, 16, 17, 18, 21, 22, 24,
                                 26, 27, 28, 29, 30, 31, 32, 33, 35, 36, 39, 41, 42, 43, 44, 45};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        refuse(calls[i], EPERM);
    refuse_mounts(EPERM);
    refuse(SYS_clone3, ENOSYS);
    /* runc answers for the calls that are newer than the profile. */
    emit(BPF_JMP | BPF_JGT | BPF_K, LAST_KNOWN, 0, 1);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS, 0, 0);
    allow_only(SYS_personality, personas, sizeof personas / sizeof *personas);
    allow_only(SYS_socket, families, sizeof families / sizeof *families);
    emit(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3);
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0]), 0, 0);
    emit(BPF_JMP | BPF_JSET | BPF_K, NAMESPACES, 0, 1);
    emit(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM, 0, 0);
}

static void no_ptrace(void) {
    refuse(SYS_ptrace, EPERM);
    refuse(SYS_process_vm_readv, EPERM);
    refuse(SYS_process_vm_writev, EPERM);
    refuse(SYS_pidfd_getfd, EPERM);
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
    else if (!strcmp(argv[1], "no-ptrace"))
        no_ptrace();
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
