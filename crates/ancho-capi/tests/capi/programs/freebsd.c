/* What programs written for FreeBSD expect. */
#include "check.h"
#include <casper/cap_fileargs.h>
#include <casper/cap_syslog.h>
#include <libcapsicum.h>
#include <linux/capsicum.h>
#include <linux/openat2.h>
#include <mqueue.h>
#include <sched.h>
#include <sys/procdesc.h>
#include <sys/timerfd.h>
#define SYSLOG_NAMES
#include <syslog.h>

static char text[64];

static void holds(int fd, const char *expected) {
    memset(text, 0, sizeof text);
    CHECK(read(fd, text, sizeof text - 1) >= 0 && !strcmp(text, expected));
}

CASE(syslog_names_can_be_asked_for_later) { CHECK(!strcmp(prioritynames[0].c_name, "alert")); }

CASE(fileargs_opens_the_descriptors_of_the_program) {
    int ends[2], limited = file("limited");
    cap_rights_t rights;
    struct stat status;
    char *names[] = {"/dev/stdin", "/dev/fd/20", "/proc/self/fd/21", "/dev/fd/22", "/dev/fd/23", "/dev/fd/24", "/dev/fd/30"};
    CHECK(!pipe(ends) && write(ends[1], "piped", 5) == 5 && dup2(ends[0], 0) == 0 && dup2(ends[1], 22) == 22);
    CHECK(dup2(file("file"), 20) == 20 && dup2(limited, 21) == 21 && dup3(limited, 23, O_CLOEXEC) == 23);
    LIMIT(21, CAP_READ);
    fileargs_t *files = (void *)CHECK(fileargs_init(6, names, O_RDONLY, 0, cap_rights_init(&rights, CAP_READ, CAP_WRITE, CAP_FSTAT), FA_OPEN | FA_LSTAT));
    OK(cap_enter());
    holds(OK(fileargs_open(files, names[0])), "piped");
    int copy = OK(fileargs_open(files, names[1]));
    holds(copy, "content");
    DENIED(write(copy, "x", 1));
    CHECK(fileargs_lstat(files, names[1], &status) == 0 && status.st_size == 7);
    HAS_EXACTLY(OK(fileargs_open(files, names[2])), CAP_READ);
    FAILS(fileargs_open(files, names[3]), EACCES);
    FAILS(fileargs_open(files, names[4]), ENOENT);
    FAILS(fileargs_open(files, names[5]), ENOENT);
    DENIED(fileargs_open(files, names[6]));
}

CASE(absolute_path_ignores_a_limited_directory) {
    char here[512], path[600], other[600], by_number[32];
    int top = folder("top"), wide = folder("wide"), fd = file("file");
    CHECK(getcwd(here, sizeof here));
    snprintf(path, sizeof path, "%s/file", here), snprintf(other, sizeof other, "%s/other", here);
    snprintf(by_number, sizeof by_number, "/proc/self/fd/%d", fd);
    LIMIT(top, CAP_FSTAT);
    LIMIT(wide, CAP_RENAMEAT_TARGET);
    LIMIT(fd, CAP_READ);
    int opened = OK(openat(top, path, O_RDWR));
    OK(write(opened, "x", 1));
    HAS_EXACTLY(OK(openat(top, by_number, O_RDONLY)), CAP_READ);
    OK(fstatat(top, path, &(struct stat){0}, 0));
    OK(renameat(top, path, top, other));
    OK(linkat(top, other, top, path, 0));
    OK(renameat(top, other, wide, "moved"));
    DENIED(openat(top, "../file", O_RDONLY));
    /* This makes the directory the root, so it is not ignored. */
    DENIED(syscall(SYS_openat2, top, "/file", &(struct open_how){.resolve = RESOLVE_IN_ROOT}, sizeof(struct open_how)));
    OK(cap_enter());
    DENIED(openat(top, path, O_RDONLY));
    DENIED(openat(opened, path, O_RDONLY));
}

CASE(held_message_queue_works) {
    struct mq_attr attributes = {.mq_maxmsg = 2, .mq_msgsize = 8};
    snprintf(text, sizeof text, "/ancho-test-%d", getpid());
    mqd_t queue = OK(mq_open(text, O_RDWR | O_CREAT | O_EXCL, 0600, &attributes));
    OK(mq_unlink(text));
    mqd_t sending = OK(cap_new(queue, CAP_WRITE)), receiving = OK(cap_new(queue, CAP_READ | CAP_EVENT));
    OK(cap_enter());
    CLOSED(mq_open(text, O_RDWR | O_CREAT, 0600, &attributes));
    OK(mq_send(sending, "note", 5, 0));
    DENIED(mq_send(receiving, "note", 5, 0));
    DENIED(mq_receive(sending, text, 8, NULL));
    DENIED(mq_getattr(sending, &attributes));
    CHECK(mq_getattr(receiving, &attributes) == 0 && attributes.mq_curmsgs == 1);
    CHECK(mq_receive(receiving, text, 8, NULL) == 5 && !strcmp(text, "note"));
    OK(mq_notify(receiving, &(struct sigevent){.sigev_notify = SIGEV_NONE}));
}

CASE(sync_is_allowed) {
    OK(cap_enter());
    OK(syscall(SYS_sync));
}

CASE(getlogin_answers_as_outside) {
    /* A process that no login has started may name its user once. */
    int loginuid = open("/proc/self/loginuid", O_WRONLY);
    int is_root = write(loginuid, "0", 1) == 1, before = getlogin_r(text, sizeof text);
    CHECK(!is_root || (before == 0 && !strcmp(text, "root")));
    OK(cap_enter());
    char *name = getlogin();
    CHECK(before == 0 ? name && !strcmp(name, text) && getlogin_r(text, 1) == ERANGE : !name && errno != ECAPMODE);
}

CASE(daemon_outlives_its_descriptor_in_capability_mode) {
    int fd, pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    OK(cap_enter());
    if (OK(pdfork(&fd, PD_DAEMON)) == 0)
        _exit(read(pair[1], text, 1) != 1 || write(pair[1], "alive", 5) != 5);
    CHECK(close(fd) == 0 && close(pair[1]) == 0 && write(pair[0], "x", 1) == 1);
    holds(pair[0], "alive");
}

CASE(regular_file_by_mknodat_takes_create) {
    int top = folder("top"), nodes = OK(cap_new(top, CAP_MKNODAT)), files = OK(cap_new(top, CAP_LOOKUP | CAP_CREATE));
    DENIED(mknodat(nodes, "new", S_IFREG | 0600, 0));
    DENIED(mknodat(nodes, "new", 0600, 0));
    FAILS(access("top/new", F_OK), ENOENT);
    CHECK(mknodat(files, "new", 0600, 0) == 0 && access("top/new", F_OK) == 0);
}

CASE(old_value_of_a_timer_takes_read) {
    struct itimerspec hour = {.it_value = {3600, 0}}, old = {0};
    int timer = OK(timerfd_create(CLOCK_MONOTONIC, 0)), setting = OK(cap_new(timer, CAP_WRITE));
    LIMIT(timer, CAP_READ, CAP_WRITE);
    OK(timerfd_settime(setting, 0, &hour, NULL));
    DENIED(timerfd_settime(setting, 0, &hour, &old));
    CHECK(old.it_value.tv_sec == 0 && timerfd_settime(timer, 0, &hour, &old) == 0 && old.it_value.tv_sec > 0);
}

/* Needs user namespaces. */
CASE(pdgetpid_in_another_namespace) {
    int outer, inner, pair[2];
    pid_t known, there;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    pid_t maker = IN_CHILD({
        /* The monitor stays outside. */
        LIMIT(0, CAP_READ, CAP_EVENT);
        OK(unshare(CLONE_NEWUSER | CLONE_NEWPID));
        succeeds(IN_CHILD({
            if (OK(pdfork(&inner, 0)) == 0)
                pause();
            CHECK(pdgetpid(inner, &known) == 0 && write(pair[1], &known, sizeof known) > 0);
            OK(send_fd(pair[1], inner));
            outer = OK(receive_fd(pair[1]));
            for (int limited = 0; limited < 2; limited++, LIMIT(outer, CAP_PDGETPID, CAP_PDKILL)) {
                FAILS(pdgetpid(outer, &known), ESRCH);
                FAILS(pdkill(outer, 0), ESRCH);
            }
        }));
    });
    OK(close(pair[1]));
    if (OK(pdfork(&outer, 0)) == 0)
        pause();
    CHECK(read(pair[0], &there, sizeof there) == sizeof there);
    inner = OK(receive_fd(pair[0]));
    OK(pdgetpid(inner, &known));
    char path[64], line[256];
    int inside = 0;
    snprintf(path, sizeof path, "/proc/%d/status", known);
    for (FILE *status = (FILE *)CHECK(fopen(path, "r")); fgets(line, sizeof line, status);)
        if (!strncmp(line, "NSpid:", 6))
            inside = atoi(strrchr(line, '\t'));
    CHECK(known != there && inside == there);
    OK(send_fd(pair[0], outer));
    succeeds(maker);
}

CASE(two_limited_descriptors_reach_a_process_without_a_monitor) {
    int pair[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    struct { struct cmsghdr header; int fds[2]; } control = {{CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &(struct iovec){text, 1}, 1, &control, sizeof control};
    succeeds(IN_CHILD({
        control.fds[0] = OK(cap_new(file("file"), CAP_READ)), control.fds[1] = OK(cap_new(file("other"), CAP_PREAD));
        OK(sendmsg(pair[0], &message, 0));
    }));
    OK(recvmsg(pair[1], &message, 0));
    HAS_EXACTLY(control.fds[0], CAP_READ);
    HAS_EXACTLY(control.fds[1], CAP_PREAD);
    holds(control.fds[1], "content");
}

/* The library's own work in capability mode, and then one refusal of each kind. */
CASE(is_refused) {
    int child, fd = OK(dup2(file("file"), 20)), program = OK(open("/bin/true", O_RDONLY));
    cap_rights_t rights;
    struct lc_sandbox *sandbox;
    fileargs_t *files = (void *)CHECK(fileargs_init(1, (char *[]){"file"}, O_RDONLY, 0, cap_rights_init(&rights, CAP_MMAP_R), FA_OPEN));
    LIMIT(fd, CAP_MMAP_R);
    OK(cap_enter());
    holds(OK(fileargs_open(files, "file")), "content");
    CHECK(lch_startfd(program, "true", NULL, 0, NULL, &sandbox) == 0 && lch_wait(sandbox, NULL) == 0);
    if (OK(pdfork(&child, 0)) == 0)
        pause();
    OK(pdkill(child, SIGKILL));

    DENIED(fstat(fd, &(struct stat){0}));
    DENIED(cap_rights_limit(fd, cap_rights_init(&rights, CAP_WRITE)));
    DENIED(pdkill(fd, 0));
    CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1);
    DENIED(syscall(SYS_close_range, 50, 60, CLOSE_RANGE_UNSHARE));
    DENIED(mprotect((void *)OK(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0)), 1, PROT_EXEC));
    CLOSED(chdir("/"));
}
