/* streams nonblocking: writes numbers until standard output is full, and says how that ended.
 * streams lines LETTER COUNT: writes COUNT lines of that letter, of many lengths up to PIPE_BUF. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char line[PIPE_BUF];
    if (count == 2) {
        if (!(fcntl(1, F_GETFL) & O_NONBLOCK))
            return 1;
        long written = 0;
        while (write(1, "0123456789", 10) == 10)
            written += 10;
        fprintf(stderr, "%s %ld\n", strerrorname_np(errno), written);
        return 0;
    }
    for (int i = 0; i < atoi(arguments[3]); i++) {
        int length = i % 50 ? 100 : i % 100 ? PIPE_BUF : 3000;
        memset(line, arguments[2][0], length);
        line[length - 1] = '\n';
        if (write(1, line, length) != length)
            return 1;
    }
    return 0;
}
