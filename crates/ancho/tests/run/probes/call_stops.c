/* Asks, in each way that ptrace has, for a child to stop as it enters a system call. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(name, call) printf("%s %s\n", name, (call) < 0 ? strerrorname_np(errno) : "ok")

static pid_t start(void) {
    pid_t child = fork();
    while (!child)
        pause();
    return child;
}

int main(void) {
    pid_t seized = start(), attached = start();
    SHOW("seize", ptrace(PTRACE_SEIZE, seized, 0, PTRACE_O_TRACESECCOMP));
    ptrace(PTRACE_ATTACH, attached, 0, 0);
    waitpid(attached, NULL, 0);
    SHOW("options", ptrace(PTRACE_SETOPTIONS, attached, 0, PTRACE_O_TRACESYSGOOD));
    SHOW("seccomp", ptrace(PTRACE_SETOPTIONS, attached, 0, PTRACE_O_TRACESECCOMP));
    SHOW("syscall", ptrace(PTRACE_SYSCALL, attached, 0, 0));
    kill(seized, SIGKILL);
    kill(attached, SIGKILL);
    while (wait(NULL) > 0) {}
}
