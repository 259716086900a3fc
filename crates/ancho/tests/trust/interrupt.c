/* interrupt CALLS SIGNAL PROGRAM...: sends SIGNAL to PROGRAM, or minus SIGNAL to its whole process
 * group, as it enters the system call that follows its first CALLS. Those of its threads and of the
 * helpers that it clones count too. Waits for every descendant, and then exits as a shell would
 * report PROGRAM, or with 99 if there was no such call. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BROKEN = 98, TOO_LATE = 99, AT_CALL = SIGTRAP | 0x80 };
enum { OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL | PTRACE_O_TRACECLONE };

static int is_entering(pid_t task) {
    struct __ptrace_syscall_info call;
    return ptrace(PTRACE_GET_SYSCALL_INFO, task, sizeof call, &call) > 0 &&
           call.op == PTRACE_SYSCALL_INFO_ENTRY;
}

int main(int count, char **arguments) {
    pid_t child = count > 3 && !prctl(PR_SET_CHILD_SUBREAPER, 1) ? fork() : -1;
    if (child == 0) {
        if (!setpgid(0, 0) && !ptrace(PTRACE_TRACEME, 0, 0, 0))
            execv(arguments[3], arguments + 3);
        _exit(BROKEN);
    }
    int status, code = BROKEN;
    if (child < 0 || waitpid(child, &status, 0) < 0 || ptrace(PTRACE_SETOPTIONS, child, 0, OPTIONS) ||
        ptrace(PTRACE_SYSCALL, child, 0, 0))
        return BROKEN;
    long left = atol(arguments[1]), number = atol(arguments[2]);
    for (pid_t task; (task = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status)) {
            if (task == child)
                code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
            continue;
        }
        long stop = WSTOPSIG(status);
        if (stop == AT_CALL && left >= 0 && is_entering(task) && left-- == 0)
            kill(number < 0 ? -child : child, labs(number));
        long pending = stop == AT_CALL || stop == SIGTRAP || stop == SIGSTOP ? 0 : stop;
        ptrace(left < 0 ? PTRACE_DETACH : PTRACE_SYSCALL, task, 0, pending);
    }
    return left >= 0 ? TOO_LATE : code;
}
