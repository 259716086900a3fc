/* interrupt CALLS SIGNAL PROGRAM...: sends SIGNAL to PROGRAM as it enters the system call that
 * follows its first CALLS. Exits as a shell would report it, or with 99 if it made no such call. */
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BROKEN = 98, TOO_LATE = 99, AT_CALL = SIGTRAP | 0x80 };

int main(int count, char **arguments) {
    pid_t child = count > 3 ? fork() : -1;
    if (child == 0) {
        if (!ptrace(PTRACE_TRACEME, 0, 0, 0))
            execv(arguments[3], arguments + 3);
        _exit(BROKEN);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0 ||
        ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL))
        return BROKEN;
    /* A call stops on the way in and on the way out. */
    for (long stops = 2 * atol(arguments[1]) + 1, pending = 0; stops > 0; stops -= !pending) {
        if (ptrace(PTRACE_SYSCALL, child, 0, pending) || waitpid(child, &status, 0) < 0)
            return BROKEN;
        if (!WIFSTOPPED(status))
            return TOO_LATE;
        pending = WSTOPSIG(status) == AT_CALL ? 0 : WSTOPSIG(status);
    }
    kill(child, atoi(arguments[2]));
    ptrace(PTRACE_DETACH, child, 0, 0);
    if (waitpid(child, &status, 0) < 0)
        return BROKEN;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
