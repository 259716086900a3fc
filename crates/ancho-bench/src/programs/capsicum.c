/* capsicum JOB COUNT [confined | PROGRAM]: prints the seconds that JOB takes, each of COUNT times. */
#define _GNU_SOURCE
#include <casper/cap_fileargs.h>
#include <libcapsicum.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static char **names;
static fileargs_t *files;

static void make_files(int count, int confined) {
    MUST(names = calloc(count, sizeof *names));
    for (int i = 0; i < count; i++) {
        MUST(asprintf(&names[i], "file%d", i) > 0);
        int file = open(names[i], O_WRONLY | O_CREAT, 0600);
        MUST(write(file, "some text\n", 10) == 10 && close(file) == 0);
    }
    if (confined)
        MUST(files = fileargs_init(count, names, O_RDONLY, 0, &rights, FA_OPEN));
}

/* What cat does with its next file. */
static void do_cat(void) {
    char text[4096];
    int file = files ? fileargs_open(files, *names++) : open(*names++, O_RDONLY);
    MUST(fstat(file, &(struct stat){0}) == 0 && read(file, text, sizeof text) > 0);
    MUST(read(file, text, sizeof text) == 0 && close(file) == 0);
}

static void do_fork(void) { await(fork() ?: (_exit(0), 0)); }
static void do_enter(void) { await(fork() ?: (_exit(cap_enter()), 0)); }
static void do_exec(void) { await(fork() ?: (_exit(execl(arguments[3], "idle", NULL)), 0)); }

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
    {"read", do_read, CAP_READ}, {"cat", do_cat, CAP_READ | CAP_FSTAT}, {"fork", do_fork},
    {"enter", do_enter}, {"exec", do_exec}, {"sandbox", do_sandbox},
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
    long times = atol(values[2]);
    int confined = count > 3 && !strcmp(values[3], "confined");
    fd = open("/dev/zero", O_RDWR);
    cap_rights_init(&rights, jobs[job].right);
    if (jobs[job].run == do_cat)
        make_files(times + 1, confined);
    if (confined)
        MUST(cap_rights_limit(fd, &rights) == 0 && cap_enter() == 0);
    jobs[job].run();
    double start = now();
    for (long i = 0; i < times; i++)
        jobs[job].run();
    fprintf(stderr, "%.12f\n", (now() - start) / times);
}
