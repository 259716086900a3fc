/* libcapsicum: this program is both the host and its sandbox. */
#include "check.h"
#include <libcapsicum.h>
#include <sched.h>
#include <sys/prctl.h>
#include <time.h>

enum { ECHO, CRASH, HANG, LIE, FLOOD, FORK, FLEE };

/* Counts the allocator's calls in any process that borrows the memory of the host. */
static pid_t host_id;
static volatile int foreign_calls;
void *__libc_malloc(size_t), __libc_free(void *);
static void count_call(void) { foreign_calls += host_id && getpid() != host_id; }
void *malloc(size_t size) { return count_call(), __libc_malloc(size); }
void free(void *memory) { count_call(), __libc_free(memory); }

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

static void *sleeps(void *unused) { return pause(), unused; }

CASE(child_does_not_allocate_in_the_memory_of_its_host) {
    int fd = file("file"), program = OK(open(arguments[0], O_RDONLY));
    struct lc_fdlist *list = lc_fdlist_new();
    OK(lc_fdlist_addcap(list, "test", "input", "first", fd, CAP_READ));
    host_id = getpid();
    pid_t borrower = OK(vfork());
    if (borrower == 0)
        _exit(!strdup(arguments[0]));
    succeeds(borrower);
    CHECK(foreign_calls-- == 1);
    /* Alone, threaded, monitored, and in capability mode. */
    for (int stage = 0; stage < 4; stage++) {
        struct lc_sandbox *sandbox;
        if (stage == 1)
            pthread_create(&(pthread_t){0}, NULL, sleeps, NULL);
        if (stage == 2)
            LIMIT(fd, CAP_READ, CAP_WRITE);
        if (stage == 3)
            OK(cap_enter());
        OK(lch_startfd(program, "", (char *[]){"sandbox", "serve", NULL}, LCH_PERMIT_STDERR, list, &sandbox));
        OK(lch_rpc(sandbox, ECHO, &request, 1, &reply, 1, NULL));
        lch_stop(sandbox);
        CHECK(foreign_calls == 0);
    }
}

CASE(stopping_leaves_no_process) {
    struct lc_sandbox *sandbox;
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    close(file("plain"));
    FAILS(lch_start("plain", NULL, 0, NULL, &sandbox), ECAPMODE);
    FAILS(waitpid(-1, NULL, __WALL), ECHILD);
    lch_stop(start(NULL));
    FAILS(waitpid(-1, NULL, __WALL), ECHILD);
}

enum { MANY = 200 };

CASE(tries_to_write_to_each) {
    int fd, position = 0, count = 0;
    while (lc_fdlist_lookup(lc_fdlist_global(), "test", NULL, NULL, &fd, &position) == 0) {
        DENIED(write(fd, "x", 1));
        OK(read(fd, answer.text, 1));
        count++;
    }
    CHECK(count == MANY);
}

CASE(limits_more_descriptors_than_a_filter_holds) {
    int fd = file("file");
    struct lc_fdlist *list = lc_fdlist_new();
    for (int i = 0; i < MANY; i++)
        OK(lc_fdlist_addcap(list, "test", "input", "", fd, CAP_READ));
    for (int monitored = 0; monitored < 2; monitored++, LIMIT(0, CAP_READ))
        CHECK(exit_code(arguments[0], (char *[]){"sandbox", "tries_to_write_to_each", NULL}, list) == 0);
    CHECK(pread(fd, answer.text, 9, 0) == 7 && !strcmp(answer.text, "content"));
}

CASE(closed_descriptor_is_refused) {
    struct lc_sandbox *sandbox = start(NULL);
    struct lc_fdlist *list = lc_fdlist_new();
    int fds[] = {file("file"), OK(dup(0))};
    close(fds[1]);
    /* The library's own descriptors would take its number. */
    FAILS(lch_send_rights(sandbox, "x", 1, 0, fds, 2), EBADF);
    OK(lc_fdlist_add(list, "test", "closed", "", fds[1]));
    FAILS(lch_start(arguments[0], NULL, 0, list, &sandbox), EBADF);
    FAILS(lch_startfd(fds[1], "closed", NULL, 0, NULL, &sandbox), EBADF);
}

CASE(outlives_its_channel) {
    OK(close(3));
    while (read(0, answer.text, 1) > 0) {}
    exit(7);
}

CASE(waiting_outlasts_the_channel) {
    for (int ends_in_time = 0; ends_in_time < 2; ends_in_time++) {
        struct lc_sandbox *sandbox;
        struct lc_fdlist *list = lc_fdlist_new();
        int status, input[2];
        OK(pipe(input));
        OK(lc_fdlist_add(list, "stdio", "stdin", "", input[0]));
        OK(lch_start(arguments[0], (char *[]){"sandbox", "outlives_its_channel", NULL}, 0, list, &sandbox));
        CHECK(lch_recv(sandbox, answer.text, 1, 0) == 0);
        if (ends_in_time) {
            close(input[1]);
            CHECK(lch_wait(sandbox, &status) == 0 && WEXITSTATUS(status) == 7);
        } else {
            lch_settimeout(sandbox, 20);
            FAILS(lch_wait(sandbox, &status), ETIMEDOUT);
        }
        lch_stop(sandbox);
    }
}

static void *chatters(void *host) {
    for (;;)
        OK(lcs_send(host, "x", 1, 0));
}

CASE(sends_while_it_receives) {
    struct lc_host *host;
    OK(lcs_get(&host));
    pthread_create(&(pthread_t){0}, NULL, chatters, host);
    OK(lcs_recv(host, answer.text, 1, 0));
}

CASE(one_thread_sends_while_another_receives) {
    struct lc_sandbox *sandbox;
    OK(lch_start(arguments[0], (char *[]){"sandbox", "sends_while_it_receives", NULL}, 0, NULL, &sandbox));
    for (int i = 0; i < 2000; i++)
        CHECK(lch_recv(sandbox, answer.text, 1, 0) == 1);
    lch_stop(sandbox);
}
