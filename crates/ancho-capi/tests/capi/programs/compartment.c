/* libcapsicum: this program is both the host and its sandbox. */
#include "check.h"
#include <libcapsicum.h>
#include <sys/prctl.h>
#include <time.h>

enum { ECHO, CRASH, HANG, LIE, FLOOD, FORK, FLEE };

CASE(serve) {
    struct lc_host *host;
    uint32_t operation, sequence;
    unsigned char *request;
    size_t length;
    const char *name;
    int input, fds[1], count = 1;
    CHECK(ld_insandbox() && cap_sandboxed() && !getenv("SECRET"));
    OK(lcs_get(&host));
    FAILS(fcntl(50, F_GETFD), EBADF);
    if (lc_fdlist_lookup(lc_fdlist_global(), "test", "input", &name, &input, NULL) == 0) {
        CHECK(!strcmp(name, "first"));
        HAS_EXACTLY(input, CAP_READ);
        DENIED(write(input, "x", 1));
    }
    while (lcs_recvrpc_rights(host, &operation, &sequence, &request, &length, fds, &count) == 0) {
        struct iovec reply = {request, length};
        pid_t child;
        switch (operation) {
        case CRASH: raise(SIGKILL);
        case HANG: pause();
        case LIE: sequence++; break;
        case FLOOD: reply = (struct iovec){calloc(1, 999), 999}; break;
        case FLEE:
            if (fork() == 0)
                for (time_t end = time(NULL) + 60;;)
                    if (fork() != 0 || time(NULL) > end)
                        _exit(0);
            break;
        case FORK: child = IN_CHILD(sleep(30)), reply = (struct iovec){&child, sizeof child};
        }
        OK(lcs_sendrpc_rights(host, operation, sequence, &reply, 1, fds, count));
    }
}

static struct lc_sandbox *start(struct lc_fdlist *list) {
    struct lc_sandbox *sandbox;
    OK(lch_start(arguments[0], (char *[]){"sandbox", "serve", NULL}, LCH_PERMIT_STDERR, list, &sandbox));
    return sandbox;
}

static union { char text[16]; pid_t pid; } answer;
static struct iovec request = {"ping", 5}, reply = {&answer, sizeof answer};

CASE(holds_only_named_descriptors) {
    int fd = file("file"), back, count = 1;
    size_t length;
    struct lc_fdlist *list = lc_fdlist_new();
    setenv("SECRET", "1", 1);
    OK(dup2(fd, 50));
    OK(lc_fdlist_addcap(list, "test", "input", "first", fd, CAP_READ));
    struct lc_sandbox *sandbox = start(list);
    OK(lch_rpc_rights(sandbox, ECHO, &request, 1, &fd, 1, &reply, 1, &length, &back, &count));
    CHECK(length == 5 && !strcmp(answer.text, "ping") && count == 1);
    CHECK(write(back, "x", 1) == 1 && lseek(fd, 0, SEEK_CUR) == 1);
    CHECK(!ld_insandbox() && !cap_sandboxed());
    lch_stop(sandbox);
    FAILS(wait(NULL), ECHILD);
}

CASE(failures_are_errors) {
    const int errors[] = {[CRASH] = EPIPE, [HANG] = ETIMEDOUT, [LIE] = EBADMSG, [FLOOD] = EBADMSG};
    struct lc_sandbox *sandbox;
    for (int operation = CRASH; operation <= FLOOD; operation++) {
        sandbox = start(NULL);
        OK(lch_rpc(sandbox, ECHO, &request, 1, &reply, 1, NULL));
        lch_settimeout(sandbox, operation == HANG ? 50 : -1);
        FAILS(lch_rpc(sandbox, operation, &request, 1, &reply, 1, NULL), errors[operation]);
        FAILS(lch_rpc(sandbox, ECHO, &request, 1, &reply, 1, NULL), EPIPE);
        lch_stop(sandbox);
    }
    close(file("plain"));
    FAILS(lch_start("plain", NULL, 0, NULL, &sandbox), ECAPMODE);
    FAILS(lch_start("missing", NULL, 0, NULL, &sandbox), ENOENT);
}

static int exit_code(const char *path, char **words, struct lc_fdlist *list) {
    struct lc_sandbox *sandbox;
    int status;
    OK(lch_start(path, words, 0, list, &sandbox));
    OK(lch_wait(sandbox, &status));
    lch_stop(sandbox);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

CASE(unmodified_program_gets_its_streams) {
    int output = OK(open("output", O_RDWR | O_CREAT, 0600));
    struct lc_fdlist *list = lc_fdlist_new();
    OK(lc_fdlist_addcap(list, "stdio", "stdin", "", file("file"), CAP_READ));
    OK(lc_fdlist_addcap(list, "stdio", "stdout", "", output, CAP_WRITE));
    CHECK(exit_code("/usr/bin/tr", (char *[]){"tr", "a-z", "A-Z", NULL}, list) == 0);
    CHECK(pread(output, answer.text, 9, 0) == 7 && !strcmp(answer.text, "CONTENT"));
    CHECK(system("cat file >/dev/null") == 0);
    CHECK(exit_code("/bin/cat", (char *[]){"cat", "file", NULL}, NULL) == 1);
}

CASE(loads_libraries) {
    struct lc_fdlist *list = lc_fdlist_new();
    CHECK(exit_code("user", NULL, list) == 127);
    OK(lc_fdlist_add(list, "rtld", "libdir", "", folder("libs")));
    CHECK(exit_code("user", NULL, list) == 42);
}

CASE(descendants_die_with_it) {
    struct lc_sandbox *sandbox = start(NULL);
    OK(lch_rpc(sandbox, FORK, NULL, 0, &reply, 1, NULL));
    CHECK(!has_ended(answer.pid));
    lch_stop(sandbox);
    EVENTUALLY(has_ended(answer.pid));
}

CASE(descendants_cannot_outrun_its_end) {
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    for (int i = 0; i < 4; i++) {
        int ends[2];
        OK(pipe(ends));
        struct lc_fdlist *list = lc_fdlist_new();
        OK(lc_fdlist_add(list, "test", "witness", "", ends[1]));
        struct lc_sandbox *sandbox = start(list);
        close(ends[1]);
        OK(lch_rpc(sandbox, FLEE, NULL, 0, NULL, 0, NULL));
        lch_stop(sandbox);
        CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, 20000) == 1);
    }
    while (wait(NULL) > 0) {}
}

static void *starts_some(void *unused) {
    for (int i = 0; i < 2; i++) {
        struct lc_sandbox *sandbox = start(NULL);
        OK(lch_rpc(sandbox, ECHO, NULL, 0, NULL, 0, NULL));
        lch_stop(sandbox);
    }
    return unused;
}

CASE(starts_from_a_threaded_or_monitored_host) {
    pthread_t threads[2];
    int fd = file("file");
    for (int monitored = 0; monitored < 2; monitored++, LIMIT(fd, CAP_READ)) {
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, starts_some, NULL);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
        CHECK(!cap_sandboxed() && (write(fd, "x", 1) < 0) == monitored);
    }
}
