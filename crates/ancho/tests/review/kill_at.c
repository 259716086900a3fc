/* kill_at N PROGRAM...: kills PROGRAM as it enters its Nth call that could change a file.
   Exits with 137 if it did, and otherwise with the program's status. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <linux/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int changes(const struct ptrace_syscall_info *call) {
    switch (call->entry.nr) {
    case SYS_write:
        return call->entry.args[0] > 2;
#ifdef SYS_renameat
    case SYS_renameat:
#endif
    case SYS_renameat2: case SYS_unlinkat: case SYS_mkdirat: case SYS_mknodat: case SYS_linkat:
    case SYS_symlinkat: case SYS_copy_file_range: case SYS_ftruncate: case SYS_fchmod:
    case SYS_fchmodat: case SYS_utimensat: case SYS_fsetxattr: case SYS_fremovexattr:
        return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    (void)argc;
    int left = atoi(argv[1]), status;
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[2], argv + 2);
        _exit(127);
    }
    waitpid(child, &status, 0);
    ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
    while (ptrace(PTRACE_SYSCALL, child, 0, 0) == 0 && waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        struct ptrace_syscall_info call = {0};
        ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call);
        if (call.op == PTRACE_SYSCALL_INFO_ENTRY && changes(&call) && --left == 0) {
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            return 137;
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
