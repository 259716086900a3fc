/* act NAME [ARG]...: tries one thing, then prints "ok" or the name of the error.
 * With no arguments it does that for each line of its input.
 * The acts are in the act_*.c files, which are appended to this one. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* An act returns a negative number, and leaves errno set, when it fails. */
typedef long act_function(char **arg);

static struct {
    const char *name;
    act_function *function;
} acts[200];
static int act_count;

#define ACT(act)                                                \
    static act_function act_##act;                              \
    __attribute__((constructor)) static void add_##act(void) {  \
        acts[act_count].name = #act;                            \
        acts[act_count++].function = act_##act;                 \
    }                                                           \
    static long act_##act(char **arg)

#define TRY(call)              \
    ({                         \
        long result_ = (call); \
        if (result_ < 0)       \
            return -1;         \
        result_;               \
    })

static int perform(char **words) {
    for (int i = 0; i < act_count; i++) {
        if (strcmp(acts[i].name, words[0]))
            continue;
        int failed = acts[i].function(words + 1) < 0;
        puts(failed ? strerrorname_np(errno) : "ok");
        return failed;
    }
    fprintf(stderr, "no such act: %s\n", words[0]);
    exit(126);
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    if (argc > 1)
        return perform(argv + 1);
    for (char line[8192]; fgets(line, sizeof line, stdin);) {
        char *words[8] = {strtok(line, " \n")};
        for (int i = 1; i < 7; i++)
            words[i] = strtok(NULL, " \n");
        perform(words);
        for (int fd = 3; fd < 8; fd++)
            close(fd);
    }
    return 0;
}
