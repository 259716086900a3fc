/* Process descriptors. */
#include "check.h"
#include <sys/procdesc.h>
#include <sys/resource.h>

static pid_t sleeper(int *fd, int flags) {
    pid_t pid = OK(pdfork(fd, flags));
    if (pid == 0)
        _exit(sleep(30));
    return pid;
}

static int events(int fd, int timeout) {
    struct pollfd watched = {fd, POLLIN | POLLHUP};
    OK(poll(&watched, 1, timeout));
    return watched.revents;
}

static void fail(int number) { _exit(number); }

CASE(reports_exit_without_sigchld) {
    int fd, status, go[2];
    struct rusage usage = {0};
    signal(SIGCHLD, fail);
    OK(pipe(go));
    FAILS(pdfork(&fd, 64), EINVAL);
    pid_t known, pid = OK(pdfork(&fd, 0));
    if (pid == 0)
        _exit(read(go[0], &status, 1) + 6);
    CHECK(pdgetpid(fd, &known) == 0 && known == pid);
    FAILS(pdgetpid(go[0], &known), EBADF);
    CHECK(events(fd, 20) == 0 && pdwait4(fd, &status, WNOHANG, NULL) == 0);
    OK(write(go[1], "", 1));
    CHECK(events(fd, -1) & POLLHUP);
    FAILS(waitpid(-1, NULL, WNOHANG), ECHILD);
    CHECK(pdwait4(fd, &status, 0, &usage) == pid && WEXITSTATUS(status) == 7 && usage.ru_maxrss > 0);
}

CASE(last_close_kills) {
    int fd;
    pid_t pid = sleeper(&fd, 0);
    int copy = OK(dup(fd));
    close(fd);
    CHECK(events(copy, 50) == 0 && !has_ended(pid));
    close(copy);
    EVENTUALLY(has_ended(pid));
}

CASE(death_of_the_holder_kills) {
    int fd, ends[2];
    pid_t pid;
    OK(pipe(ends));
    pid_t holder = IN_CHILD(pid = sleeper(&fd, 0); OK(write(ends[1], &pid, sizeof pid)); pause());
    OK(read(ends[0], &pid, sizeof pid));
    CHECK(!has_ended(pid));
    kill(holder, SIGKILL);
    EVENTUALLY(has_ended(pid));
}

CASE(daemon_survives) {
    int fd;
    pid_t pid = sleeper(&fd, PD_DAEMON | PD_CLOEXEC);
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
    close(fd);
    usleep(100000);
    CHECK(!has_ended(pid));
    kill(pid, SIGKILL);
}

CASE(works_in_capability_mode) {
    int fd, status;
    OK(cap_enter());
    pid_t pid = sleeper(&fd, 0);
    CLOSED(kill(pid, SIGTERM));
    OK(pdkill(fd, SIGTERM));
    CHECK(pdwait4(fd, &status, 0, NULL) == pid && WTERMSIG(status) == SIGTERM);
}

CASE(rights_are_needed) {
    int fd, status;
    pid_t known, pid = sleeper(&fd, 0);
    int naming = OK(cap_new(fd, CAP_PDGETPID)), killing = OK(cap_new(fd, CAP_PDKILL));
    LIMIT(fd, CAP_PDWAIT);
    OK(cap_enter());
    DENIED(pdgetpid(killing, &known));
    DENIED(pdkill(naming, SIGKILL));
    DENIED(pdwait4(naming, &status, WNOHANG, NULL));
    CHECK(pdgetpid(naming, &known) == 0 && known == pid && pdwait4(fd, &status, WNOHANG, NULL) == 0);
    OK(pdkill(killing, SIGTERM));
    CHECK(pdwait4(fd, &status, 0, NULL) > 0 && WTERMSIG(status) == SIGTERM);
}

CASE(waiting_reaps_once) {
    int fd, other;
    pid_t known, pid = sleeper(&fd, 0);
    /* This child holds copies of all that the parent keeps for the first. */
    sleeper(&other, 0);
    FAILS(pdkill(fd, 1000), EINVAL);
    CHECK(pdkill(fd, SIGKILL) == 0 && pdwait4(fd, NULL, 0, NULL) == pid);
    CHECK(events(fd, 0) & POLLHUP);
    CHECK(pdgetpid(fd, &known) == 0 && known == pid);
    FAILS(pdwait4(fd, NULL, 0, NULL), ECHILD);
    FAILS(pdkill(fd, 0), ESRCH);
}

static void ignore(int number) { (void)number; }

CASE(waiting_can_be_interrupted) {
    int fd, status;
    pid_t pid = sleeper(&fd, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    ualarm(5000, 5000);
    FAILS(pdwait4(fd, &status, 0, NULL), EINTR);
    signal(SIGALRM, SIG_IGN);
    OK(pdkill(fd, SIGTERM));
    CHECK(events(fd, -1) & POLLHUP);
    CHECK(waitpid(pid, &status, __WALL) == pid && WTERMSIG(status) == SIGTERM);
}

CASE(closing_reaps) {
    for (int i = 0; i < 20; i++) {
        int fd;
        pid_t pid = sleeper(&fd, 0);
        if (i % 2)
            CHECK(pdkill(fd, SIGKILL) == 0 && events(fd, -1) & POLLHUP && kill(pid, 0) == 0);
        close(fd);
        EVENTUALLY(kill(pid, 0) == -1);
    }
    CHECK(dup(0) < 10);
}

static void descend(int generations) {
    int fd, status;
    if (generations == 0)
        return;
    if (OK(pdfork(&fd, 0)) == 0) {
        descend(generations - 1);
        _exit(generations);
    }
    CHECK(events(fd, -1) & POLLHUP);
    CHECK(pdwait4(fd, &status, 0, NULL) > 0 && WEXITSTATUS(status) == generations);
}

CASE(child_makes_process_descriptors_of_its_own) {
    descend(3);
    succeeds(IN_CHILD(descend(2)));
}

CASE(no_child_starts_without_room_for_its_descriptors) {
    int fd, started = 0, refused = 0;
    struct rusage before, after;
    CHECK(sleeper(&fd, 0) > 0 && pdkill(fd, SIGKILL) == 0 && pdwait4(fd, NULL, 0, NULL) > 0);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
    while (open("/", O_PATH) >= 0) {}
    /* First the highest numbers are free, and then lower ones. */
    for (int number = 31; number >= 24; number--) {
        close(number);
        if (number == 27)
            OK(dup2(0, 31));
        OK(getrusage(RUSAGE_CHILDREN, &before));
        pid_t pid = pdfork(&fd, 0);
        if (pid == 0)
            _exit(0);
        if (pid > 0) {
            started += pdwait4(fd, NULL, 0, NULL) == pid && close(fd) == 0;
        } else {
            CHECK(errno == EMFILE && getrusage(RUSAGE_CHILDREN, &after) == 0);
            refused += after.ru_nvcsw == before.ru_nvcsw && after.ru_minflt == before.ru_minflt;
        }
    }
    CHECK(refused == 3 && started == 5);
}

CASE(a_child_that_is_gone_at_once_still_gets_a_descriptor) {
    signal(SIGCHLD, SIG_IGN);
    for (int round = 0; round < 300; round++) {
        int fd;
        pid_t pid = pdfork(&fd, 0);
        if (pid == 0)
            _exit(execl("/bin/true", "true", NULL));
        CHECK(pid > 0);
        struct pollfd ended = {fd, POLLHUP, 0};
        CHECK(poll(&ended, 1, -1) == 1 && ended.revents & POLLHUP);
        OK(close(fd));
    }
}

static void follow_a_child(void) {
    int fd, status = -1;
    siginfo_t seen = {.si_pid = -1, .si_signo = -1};
    struct __wrusage usage;
    memset(&usage, 1, sizeof usage);
    pid_t pid = sleeper(&fd, 0);
    FAILS(pdwait(fd, &status, WNOHANG, NULL, NULL), EINVAL);
    FAILS(pdwait(fd, &status, WEXITED | __WALL, NULL, NULL), EINVAL);
    FAILS(pdwait(0, &status, WEXITED, NULL, NULL), EBADF);
    CHECK(pdwait(fd, &status, WEXITED | WNOHANG, NULL, &seen) == 0 && !seen.si_pid && !seen.si_signo && status == -1);
    CHECK(pdkill(fd, SIGSTOP) == 0 && pdwait(fd, &status, WSTOPPED | WNOWAIT, NULL, &seen) == 0);
    CHECK(WIFSTOPPED(status) && seen.si_code == CLD_STOPPED && seen.si_status == SIGSTOP);
    CHECK(pdwait4(fd, &status, WUNTRACED, NULL) == pid && WSTOPSIG(status) == SIGSTOP);
    CHECK(pdkill(fd, SIGCONT) == 0 && pdwait(fd, &status, WCONTINUED, NULL, &seen) == 0);
    CHECK(WIFCONTINUED(status) && seen.si_code == CLD_CONTINUED);
    CHECK(pdkill(fd, SIGTERM) == 0 && pdwait(fd, NULL, WEXITED | WNOWAIT, NULL, NULL) == 0);
    CHECK(pdwait(fd, &status, WEXITED | WSTOPPED, &usage, &seen) == 0 && WTERMSIG(status) == SIGTERM);
    CHECK(seen.si_signo == SIGCHLD && seen.si_code == CLD_KILLED && seen.si_status == SIGTERM);
    CHECK(seen.si_pid == pid && seen.si_uid == getuid());
    CHECK(usage.wru_self.ru_maxrss > 0 && usage.wru_children.ru_maxrss == 0);
    CHECK(events(fd, -1) & POLLHUP);
    FAILS(pdwait(fd, NULL, WEXITED, NULL, NULL), ECHILD);
}

CASE(pdwait_reports_each_change) {
    int fd;
    follow_a_child();
    OK(cap_enter());
    follow_a_child();
    sleeper(&fd, 0);
    LIMIT(fd, CAP_PDKILL);
    DENIED(pdwait(fd, NULL, WEXITED | WNOHANG, NULL, NULL));
}

CASE(pdrfork_copies_or_empties_the_table) {
    enum { NEW = RFPROC | RFPROCDESC };
    int fd, held = file("file");
    siginfo_t seen;
    for (int copies = 0; copies < 2; copies++) {
        if (OK(pdrfork(&fd, PD_CLOEXEC, NEW | (copies ? RFFDG : RFCFDG))) == 0)
            _exit(5 + (fcntl(0, F_GETFD) >= 0) + (fcntl(held, F_GETFD) >= 0));
        CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && pdwait(fd, NULL, WEXITED, NULL, &seen) == 0);
        CHECK(seen.si_code == CLD_EXITED && seen.si_status == 5 + 2 * copies);
    }
    FAILS(pdrfork(&fd, 64, NEW | RFFDG), EINVAL);
    FAILS(pdrfork(&fd, 0, RFPROC | RFFDG), EINVAL);
    FAILS(pdrfork(&fd, 0, NEW | RFFDG | RFCFDG), EINVAL);
    FAILS(pdrfork(&fd, 0, NEW | RFFDG | 1), EINVAL);
    FAILS(pdrfork(&fd, 0, NEW), EOPNOTSUPP);
    FAILS(pdrfork(&fd, 0, NEW | RFFDG | RFMEM), EOPNOTSUPP);
    FAILS(pdrfork(&fd, 0, RFSPAWN), EOPNOTSUPP);
    FAILS(waitpid(-1, NULL, __WALL | WNOHANG), ECHILD);
}
