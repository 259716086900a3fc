/* load CALL COUNT [PROCESSES [hold]]: makes a call COUNT times, shared among the processes, and
 * reports the time for each call on standard error. With "hold", every process then stays until
 * standard input ends. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char buffer[1 << 20], *whole_path;
static int file;

static long must(long result) {
    if (result < 0)
        err(1, "a call failed");
    return result;
}

static void open_read_close(const char *path) {
    int fd = must(open(path, O_RDONLY));
    must(read(fd, buffer, 1));
    close(fd);
}

static void user_id(void) { syscall(SYS_geteuid); }
static void open_close(void) { close(must(open("file", O_RDONLY))); }
static void open_whole(void) { close(must(open(whole_path, O_RDONLY))); }
static void open_missing(void) { must(open("a/b/c/d/absent", O_RDONLY) < 0 ? 0 : -1); }
static void status(void) { must(stat("file", &(struct stat){0})); }
static void read_byte(void) { must(pread(file, buffer, 1, 0)); }
static void read_megabyte(void) { must(pread(file, buffer, sizeof buffer, 0)); }
static void one_lookup(void) { open_read_close("file"); }
static void five_lookups(void) { open_read_close("a/b/c/d/file"); }

static void create_unlink(void) {
    close(must(open("new", O_WRONLY | O_CREAT | O_EXCL, 0644)));
    must(unlink("new"));
}

/* Reads all that the loopback port in $PORT sends. */
static void download(void) {
    struct sockaddr_in server = {AF_INET, htons(atoi(getenv("PORT"))), {htonl(INADDR_LOOPBACK)}};
    int fd = must(socket(AF_INET, SOCK_STREAM, 0));
    long total = 0;
    must(connect(fd, (struct sockaddr *)&server, sizeof server));
    for (long got; (got = must(read(fd, buffer, sizeof buffer)));)
        total += got;
    dprintf(1, "%ld\n", total);
}

static const struct {
    const char *name;
    void (*make)(void);
} calls[] = {
    {"geteuid", user_id},   {"open", open_close},        {"missing", open_missing},
    {"stat", status},       {"pread-1B", read_byte},     {"pread-1MB", read_megabyte},
    {"lookup", one_lookup}, {"lookups", five_lookups},   {"create", create_unlink},
    {"download", download}, {"open-whole", open_whole},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    void (*make)(void) = NULL;
    for (size_t i = 0; argc > 2 && i < sizeof calls / sizeof *calls; i++)
        if (!strcmp(calls[i].name, argv[1]))
            make = calls[i].make;
    if (!make)
        errx(2, "no such call");
    long count = atol(argv[2]), processes = argc > 3 ? atol(argv[3]) : 1;
    int hold = argc > 4, done[2], failed = 0;
    file = must(open("file", O_RDONLY));
    whole_path = realpath("file", NULL);
    must(pipe(done));

    double start = now();
    for (long process = 0; process < processes; process++) {
        if (must(fork()))
            continue;
        for (long i = 0; i < count / processes; i++)
            make();
        close(done[1]);
        _exit(hold && read(0, buffer, 1));
    }
    close(done[1]);
    must(read(done[0], buffer, 1));
    fprintf(stderr, "%.12f\n", (now() - start) / count);
    dprintf(1, "done\n");
    for (int exit_status; wait(&exit_status) > 0;)
        failed |= exit_status;
    return failed != 0;
}
