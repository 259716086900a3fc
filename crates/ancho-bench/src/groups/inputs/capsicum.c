/* capsicum JOB COUNT [confined | PROGRAM]: prints the seconds that JOB takes, each of COUNT times. */
#define _GNU_SOURCE
#include <libcapsicum.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/procdesc.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static int fd;
static char byte, **arguments;
static struct iovec message = {&byte, 1};
static cap_rights_t rights;

static void await(pid_t child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void do_read(void) { MUST(read(fd, &byte, 1) == 1); }
static void do_write(void) { MUST(write(fd, &byte, 1) == 1); }
static void do_fstat(void) { MUST(fstat(fd, &(struct stat){0}) == 0); }
static void do_dup(void) { MUST(close(dup(fd)) == 0); }

static void do_limit(void) {
    int copy = dup(fd);
    MUST(cap_rights_limit(copy, &rights) == 0 && close(copy) == 0);
}

static void do_fork(void) { await(fork() ?: (_exit(0), 0)); }
static void do_enter(void) { await(fork() ?: (_exit(cap_enter()), 0)); }
static void do_exec(void) { await(fork() ?: (_exit(execl(arguments[3], "idle", NULL)), 0)); }

static void do_pdfork(void) {
    int child, status;
    if (pdfork(&child, 0) == 0)
        _exit(0);
    MUST(pdwait4(child, &status, 0, NULL) > 0 && status == 0 && close(child) == 0);
}

static void do_sandbox(void) {
    struct lc_sandbox *sandbox;
    MUST(lch_start(arguments[0], NULL, 0, NULL, &sandbox) == 0);
    MUST(lch_rpc(sandbox, 0, &message, 1, &message, 1, NULL) == 0);
    lch_stop(sandbox);
}

static int serve(void) {
    struct lc_host *host;
    uint32_t operation, sequence;
    unsigned char *request;
    while (lcs_get(&host) == 0 && lcs_recvrpc(host, &operation, &sequence, &request, NULL) == 0)
        lcs_sendrpc(host, operation, sequence, &message, 1);
    return 0;
}

static const struct {
    const char *name;
    void (*run)(void);
    uint64_t right;
} jobs[] = {
    {"read", do_read, CAP_READ}, {"write", do_write, CAP_WRITE}, {"fstat", do_fstat, CAP_FSTAT},
    {"dup", do_dup}, {"limit", do_limit, CAP_READ}, {"fork", do_fork}, {"enter", do_enter},
    {"exec", do_exec}, {"pdfork", do_pdfork}, {"sandbox", do_sandbox},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **values) {
    size_t job = 0;
    if (count < 3)
        return serve();
    arguments = values;
    while (strcmp(jobs[job].name, values[1]))
        MUST(++job < sizeof jobs / sizeof *jobs);
    fd = jobs[job].run == do_fstat ? shm_open(SHM_ANON, O_RDWR, 0) : open("/dev/zero", O_RDWR);
    cap_rights_init(&rights, jobs[job].right);
    if (count > 3 && !strcmp(values[3], "confined"))
        MUST(cap_rights_limit(fd, &rights) == 0 && cap_enter() == 0);
    jobs[job].run();
    long times = atol(values[2]);
    double start = now();
    for (long i = 0; i < times; i++)
        jobs[job].run();
    fprintf(stderr, "%.12f\n", (now() - start) / times);
}
