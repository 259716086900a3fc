// Calls that run a program or name a process.
#include <linux/capability.h>
#include <sched.h>
#include <sys/utsname.h>
#include <time.h>

#define AT_EXECVE_CHECK 0x10000

static char *arguments[] = {"zero", "one", 0}, *nothing[] = {0};

static long run(int start, const char *path, int flags) {
    return SYS(execveat, NOISY(start), path, arguments, nothing, NOISY(flags));
}

static long script(const char *start, const char *rest) {
    sprintf(buffer, "#!%s%s", start, rest);
    return put("other", buffer, 0755) ?: run(AT_FDCWD, "./other", 0);
}

static long capabilities(unsigned version, int process, void *sets) {
    struct __user_cap_header_struct header = {version, process};
    long result = SYS(capget, &header, sets);
    printf("version %x: ", header.version);
    return result;
}

static void executing(void) {
    struct utsname system;
    put("script", "#!/bin/echo  two words \n", 0755), put("plain", "text", 0644), put("junk", "text", 0755);
    symlink("script", "link");
    APART(run(AT_FDCWD, "script", 0));
    APART(run(AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW));
    APART(run(AT_FDCWD, "script", 1));
    APART(run(AT_FDCWD, "plain", 0));
    APART(run(AT_FDCWD, "junk", 0));
    APART(run(AT_FDCWD, ".", 0));
    APART(run(AT_FDCWD, "", 0));
    APART(run(CLOSED, "script", 0));
    // The agent knows this flag even where the kernel does not.
    if (uname(&system) == 0 && strverscmp(system.release, "6.14") >= 0) {
        APART(run(AT_FDCWD, "script", AT_EXECVE_CHECK));
        APART(run(AT_FDCWD, "plain", AT_EXECVE_CHECK));
    }
    APART(run(dup2(open(".", O_PATH), 50), "script", 0));
    APART(run(dup2(open("script", O_PATH), 50), "", AT_EMPTY_PATH));
    APART(run(open("script", O_RDONLY | O_CLOEXEC), "", AT_EMPTY_PATH));
    APART(run(open("/bin/echo", O_PATH | O_CLOEXEC), "", AT_EMPTY_PATH));
    APART(SYS(execve, "script", NULL, NULL));
    APART(SYS(execve, "script", BAD, NULL));
    APART(SYS(execve, "script", (char *[]){"zero", repeated('a', 200000), 0}, NULL));
    APART(open("script", O_WRONLY) < 0 ?: run(AT_FDCWD, "script", 0));
    APART(script("", "\n"));
    APART(script("/bin/echo", ""));
    APART(script("/bin/echo\r", "\n"));
    APART(script("./other", "\n"));
    APART(script("./plain", "\n"));
    APART(script("/bin/echo ", repeated('a', 300)));
    APART(script("/bin/", repeated('a', 300)));
}

static void naming_processes(void) {
    struct timespec time;
    clockid_t clock;
    timer_t timer;
    int child = fork();
    if (child == 0) _exit(pause());
    CASE(SYS(kill, NOISY(child), NOISY(0)));
    CASE(kill(child, 65));
    CASE(kill(0, 0));
    CASE(kill(0, -1));
    CASE(kill(-0x7fffffff - 1, 0));
    CASE(SYS(tgkill, child, getpid(), 0));
    CASE(SYS(tkill, -1, 0));
    CASE(SYS(pidfd_open, -1, 0));
    CASE(closed(SYS(pidfd_open, NOISY(child), 0)));
    CASE(sched_getscheduler(-1));
    CASE(sched_getparam(-1, (void *)buffer));
    CASE(SYS(sched_getscheduler, NOISY(child)));
    CASE(SYS(getpgid, NOISY(0)) == getpgid(child));
    CASE(getpgid(-1));
    CASE(SYS(setpriority, NOISY(PRIO_PROCESS), NOISY(child), 19));
    CASE(SYS(getpriority, 3, 0));
    CASE(SYS(setpriority, -1, 0, 19));
    CASE(SYS(ioprio_get, 0, 0));
    CASE(SYS(ioprio_set, 4, 0, 0));
    CASE(prlimit(child, RLIMIT_CORE, &(struct rlimit){0, 0}, 0));
    CASE(clock_getcpuclockid(child, &clock) ?: clock_gettime(clock, &time));
    CASE(timer_create(clock, 0, &timer));
    CASE(clock_getcpuclockid(0, &clock) ?: clock_gettime(clock, &time));
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_3, child, at_edge(repeated(1, 24), 24)));
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_3, 0, memset(buffer, 1, 24)) ?: buffer[0] + buffer[23]);
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_2, 0, at_edge(buffer, 23)));
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_1, 0, at_edge(buffer, 12)));
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_3, -1, buffer));
    CASE(capabilities(_LINUX_CAPABILITY_VERSION_3, -1, NULL));
    CASE(capabilities(0, 0, NULL));
    CASE(capabilities(0, 0, buffer));
    CASE(SYS(capget, BAD, buffer));
    CASE(kill(child, SIGKILL) ?: waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT));
    CASE(kill(child, 0));
    CASE(getsid(child) == getsid(0));
    CASE(wait(0) == child);
}

static void cases(void) {
    executing();
    naming_processes();
}
