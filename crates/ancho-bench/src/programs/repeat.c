/* repeat COUNT PROGRAM [ARG]...: runs it COUNT times, and reports the median time on standard error. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int argc, char **argv) {
    int count = argc > 2 ? atoi(argv[1]) : 0, status;
    double *times = calloc(count, sizeof *times);
    for (int i = 0; i < count; i++) {
        double start = now();
        pid_t child;
        if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) || wait(&status) < 0 || status)
            return 1;
        times[i] = now() - start;
    }
    qsort(times, count, sizeof *times, compare);
    return count == 0 || fprintf(stderr, "%.9f\n", times[count / 2]) < 0;
}
