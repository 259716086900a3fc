/* Runs a program as on a kernel whose Landlock reports ABI 6, and refuses a ruleset that has scopes. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static void answer(int listener) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
        return;
    struct seccomp_notif_resp reply = {.id = call.id};
    uint64_t scopes = 0;
    struct iovec local = {&scopes, 8}, remote = {(void *)(call.data.args[0] + 16), 8};
    if (call.data.args[2] == 1)
        reply.val = 6;
    else if (call.data.args[1] >= 24 && process_vm_readv(call.pid, &local, 1, &remote, 1, 0) == 8 && scopes)
        reply.error = -EINVAL;
    else
        reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

int main(int count, char **arguments) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_landlock_create_ruleset, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    /* Under Yama, only an ancestor could otherwise read this process. */
    prctl(PR_SET_PTRACER, getpid());
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    pid_t parent = getpid();
    if (count < 2 || listener < 0)
        return 99;
    if (fork() != 0)
        return execv(arguments[1], arguments + 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (getppid() == parent)
        answer(listener);
}
