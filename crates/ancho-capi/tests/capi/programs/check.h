/* What the test programs share. Each is run with the name of one case, in an empty folder. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capsicum.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static inline long checked(long value, int holds, const char *what, const char *file, int line) {
    if (!holds) {
        dprintf(2, "%s:%d: %s gave %ld with errno %d\n", file, line, what, value, errno);
        _exit(1);
    }
    return value;
}

#define JUDGE(expression, test) \
    ({ long value = (long)(expression); checked(value, test, #expression, __FILE__, __LINE__); })
#define CHECK(condition) JUDGE(condition, value != 0)
#define OK(call) JUDGE(call, value >= 0)
#define FAILS(call, error) JUDGE(call, value == -1 && errno == (error))
#define DENIED(call) FAILS(call, ENOTCAPABLE)
#define CLOSED(call) FAILS(call, ECAPMODE)

#define LIMIT(fd, ...) ({ cap_rights_t set; OK(cap_rights_limit(fd, cap_rights_init(&set, ##__VA_ARGS__))); })
#define HAS_EXACTLY(fd, ...)                                  \
    ({  cap_rights_t actual, expected;                        \
        OK(cap_rights_get(fd, &actual));                      \
        cap_rights_init(&expected, ##__VA_ARGS__);            \
        CHECK(!memcmp(&actual, &expected, sizeof actual)); })

static struct { const char *name; void (*run)(void); } cases[32];
static int case_count;
static char **arguments;

#define CASE(title)                                               \
    static void title(void);                                      \
    __attribute__((constructor)) static void add_##title(void) {  \
        cases[case_count].name = #title;                          \
        cases[case_count++].run = title;                          \
    }                                                             \
    static void title(void)

int main(int count, char **values) {
    arguments = values;
    for (int i = 0; i < case_count && count > 1; i++)
        if (!strcmp(cases[i].name, values[1])) {
            cases[i].run();
            return 0;
        }
    return 99;
}

/* A new file that holds "content", open for reading and writing. */
static inline int file(const char *name) {
    int fd = OK(open(name, O_RDWR | O_CREAT | O_TRUNC, 0644));
    OK(pwrite(fd, "content", 7, 0));
    return fd;
}

static inline int folder(const char *name) {
    CHECK(mkdir(name, 0755) == 0 || errno == EEXIST);
    return OK(open(name, O_RDONLY | O_DIRECTORY));
}

static inline void succeeds(pid_t child) {
    int status;
    OK(waitpid(child, &status, 0));
    CHECK(status == 0);
}

#define IN_CHILD(...) ({ pid_t child = OK(fork()); if (!child) { __VA_ARGS__; _exit(0); } child; })
#define EVENTUALLY(condition) for (int tries = 0; !(condition); usleep(5000)) CHECK(++tries < 4000)

/* A socket bound to a free loopback port, whose address is stored. */
static inline int bound(int type, struct sockaddr_in *address) {
    socklen_t length = sizeof *address;
    int fd = OK(socket(AF_INET, type, 0));
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    OK(bind(fd, (void *)address, length));
    OK(getsockname(fd, (void *)address, &length));
    return fd;
}

struct parcel { struct cmsghdr header; int fd; };

static inline long send_fd(int socket, int fd) {
    struct parcel parcel = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, fd};
    struct iovec byte = {"x", 1};
    struct msghdr message = {NULL, 0, &byte, 1, &parcel, sizeof parcel};
    return syscall(SYS_sendmsg, socket, &message, 0);
}

static inline int receive_fd(int socket) {
    struct parcel parcel = {.fd = -1};
    struct iovec byte = {(char[1]){0}, 1};
    struct msghdr message = {NULL, 0, &byte, 1, &parcel, sizeof parcel};
    return recvmsg(socket, &message, 0) == 1 ? parcel.fd : -1;
}

/* Whether a process has ended, which an orphan does without always being reaped. */
static inline int has_ended(pid_t pid) {
    char path[64], state = 'Z';
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    if (stat) {
        (void)!fscanf(stat, "%*d %*s %c", &state);
        fclose(stat);
    }
    return state == 'Z';
}
