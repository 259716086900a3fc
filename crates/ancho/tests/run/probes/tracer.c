/* Leaves behind more traced processes than one page of /proc/PID/children lists, and then their
   tracer, which keeps standard output open. */
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int done[2], pids[2];
    pid_t pid;
    if (pipe(done))
        return 1;
    if (fork())
        return read(done[0], &pid, 1) != 1;
    if (pipe(pids))
        return 1;
    pid_t maker = fork();
    if (!maker) {
        for (int i = 0; i < 1100; i++) {
            if (!(pid = fork())) {
                close(pids[1]);
                _exit(sleep(100));
            }
            if (write(pids[1], &pid, sizeof pid) < 0)
                break;
        }
        _exit(0);
    }
    close(pids[1]);
    while (read(pids[0], &pid, sizeof pid) > 0)
        ptrace(PTRACE_SEIZE, pid, 0, 0);
    waitpid(maker, NULL, 0);
    return write(done[1], "", 1) + sleep(300);
}
