/* flood FOLDER CALLS: for each line that it reads, has several threads make CALLS rounds of calls
 * that each name something new in FOLDER. Then prints how many of those got through. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { THREADS = 8 };

static const char *folder;
static long rounds;
static atomic_long next, passed;

static void *flood(void *unused) {
    for (long round = 0; round < rounds / THREADS; round++) {
        long number = next++;
        char path[4096];
        snprintf(path, sizeof path, "%s/%0250ld", folder, number);
        passed += mkdir(path, 0700) == 0 && rmdir(path) == 0;
        passed += close(open(path, O_CREAT | O_WRONLY, 0600)) == 0 && unlink(path) == 0;
        struct sockaddr_un address = {AF_UNIX, ""};
        snprintf(address.sun_path, sizeof address.sun_path, "%.80s/%ld", folder, number);
        int fd = socket(AF_UNIX, SOCK_STREAM, 0);
        connect(fd, (struct sockaddr *)&address, sizeof address);
        close(fd);
    }
    return unused;
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    folder = arguments[1], rounds = atol(arguments[2]);
    while (getchar() == '\n') {
        pthread_t threads[THREADS];
        for (int index = 0; index < THREADS; index++)
            if (pthread_create(&threads[index], 0, flood, 0))
                return 2;
        for (int index = 0; index < THREADS; index++)
            pthread_join(threads[index], 0);
        printf("%ld\n", passed);
        fflush(stdout);
    }
    return 0;
}
