// race MODE ROUNDS GRANTED FORBIDDEN: one thread makes calls while another changes what they name.
// Prints how many calls succeeded, how many failed, and whether the forbidden socket listens.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SHARED = 100 };
static struct sockaddr_in address = {.sin_family = AF_INET};
static struct iovec data = {"x", 1};
static struct msghdr message = {.msg_namelen = sizeof address, .msg_iov = &data, .msg_iovlen = 1};
static in_port_t ports[2];
static int sockets[2];
static const char *mode;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void *meddle(void *unused) {
    for (unsigned turn = 0;; turn++) {
        if (is("dup2-send") || is("dup2-listen"))
            dup2(sockets[turn & 1], SHARED);
        else if (is("name"))
            *(void *volatile *)&message.msg_name = turn & 1 ? &address : NULL;
        else
            *(volatile in_port_t *)&address.sin_port = ports[turn & 1];
        // An odd period, so that it rests in each state in turn.
        if (turn % 101 == 0) usleep(1);
    }
    return unused;
}

static int attempt(void) {
    struct sockaddr *to = (struct sockaddr *)&address;
    if (is("connect")) return connect(SHARED, to, sizeof address) ? -1 : send(SHARED, "x", 1, 0);
    if (is("name")) return sendmsg(SHARED, &message, 0);
    if (is("dup2-listen")) return listen(SHARED, 1);
    return sendto(SHARED, "x", 1, MSG_NOSIGNAL, to, sizeof address);
}

static void prepare(void) {
    struct sockaddr *to = (struct sockaddr *)&address;
    sockets[0] = sockets[1] = socket(AF_INET, SOCK_DGRAM, 0);
    if (is("name")) {
        address.sin_port = ports[0];
        connect(sockets[0], to, sizeof address);
    }
    address.sin_port = ports[1];
    if (is("dup2-send")) {
        // A connected TCP socket may be given any address, and a UDP socket may not.
        struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = address.sin_addr};
        socklen_t length = sizeof own;
        int server = socket(AF_INET, SOCK_STREAM, 0);
        bind(server, (struct sockaddr *)&own, length);
        listen(server, 1);
        getsockname(server, (struct sockaddr *)&own, &length);
        sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
        connect(sockets[0], (struct sockaddr *)&own, length);
    } else if (is("dup2-listen")) {
        // A Unix socket may listen. This TCP socket, on a loopback port that is not granted, may not.
        struct sockaddr unnamed = {.sa_family = AF_UNIX};
        sockets[0] = socket(AF_UNIX, SOCK_STREAM, 0);
        bind(sockets[0], &unnamed, sizeof unnamed.sa_family);
        sockets[1] = socket(AF_INET, SOCK_STREAM, 0);
        address.sin_port = 0;
        bind(sockets[1], to, sizeof address);
    }
    dup2(sockets[0], SHARED);
}

int main(int count, char **words) {
    if (count != 5) return 2;
    mode = words[1];
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    for (int index = 0; index < 2; index++) ports[index] = htons(atoi(words[3 + index]));
    prepare();
    pthread_t meddler;
    pthread_create(&meddler, NULL, meddle, NULL);
    long rounds = atol(words[2]), allowed = 0;
    for (long round = 0; round < rounds; round++) allowed += attempt() >= 0;
    int listens = 0;
    getsockopt(sockets[1], SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    printf("%ld %ld %d\n", allowed, rounds - allowed, listens);
}
