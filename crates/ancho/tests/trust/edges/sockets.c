// Calls that name a socket's address, with the lengths and messages that their manual pages speak of.
#include <netinet/in.h>
#include <sys/un.h>

static struct sockaddr_un *named(const char *path) {
    struct sockaddr_un *address = calloc(1, 256);
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, path, strlen(path));
    return address;
}

static int local(int kind) { return socket(AF_UNIX, kind, 0); }
static long bind_to(int fd, const char *path) { return SYS(bind, fd, named(path), 110); }
static long connect_to(int fd, const char *path) { return SYS(connect, fd, named(path), 110); }

static long name_length(int fd, int room) { return SYS(getsockname, fd, buffer, &room) ?: room; }

static long send_message(int fd, void *name, int name_length, struct iovec *pieces, long count) {
    return sendmsg(fd, &(struct msghdr){name, name_length, pieces, count}, MSG_DONTWAIT);
}

static long send_control(int fd, long length, int level, int kind, int value) {
    struct { struct cmsghdr header; int value, padding; } control = {{length, level, kind}, value};
    return sendmsg(fd, &(struct msghdr){0, 0, &(struct iovec){"x", 1}, 1, &control, sizeof control}, 0);
}

static void naming(void) {
    int server = local(SOCK_STREAM), client = local(SOCK_STREAM), nameless = local(SOCK_DGRAM);
    struct stat status;
    CASE(SYS(bind, server, named("server"), 111));
    CASE(SYS(bind, server, named("server"), 1));
    CASE(SYS(bind, server, named("server"), -1));
    CASE(SYS(bind, server, BAD, 110));
    CASE(bind_to(CLOSED, "server"));
    CASE(bind_to(open(".", O_RDONLY), "server"));
    CASE(bind_to(server, "absent/server"));
    CASE(bind_to(server, "slash/"));
    CASE(bind_to(server, "."));
    CASE(bind_to(server, "./"));
    CASE(fchmod(server, 0600));
    CASE(SYS(bind, NOISY(server), named("server"), NOISY(8)) ?: stat("server", &status) ?: status.st_mode);
    CASE(bind_to(server, "again"));
    CASE(access("again", F_OK));
    CASE(bind_to(client, "server"));
    CASE(name_length(server, 4));
    CASE(name_length(server, -1));
    CASE(SYS(getsockname, server, buffer, BAD));
    CASE(SYS(bind, nameless, named(""), 2) ?: name_length(nameless, 110));
    CASE(SYS(bind, nameless, named(""), 2));
    CASE(connect_to(client, "server"));
    CASE(listen(client, 1));
    CASE(SYS(listen, server, NOISY(0)));
    CASE(connect_to(local(SOCK_DGRAM), "server"));
    CASE(connect_to(client, "."));
    CASE(connect_to(client, "absent"));
    CASE(SYS(connect, client, named(""), 2));
    CASE(SYS(connect, client, &(struct sockaddr){AF_UNSPEC}, 16));
    CASE(SYS(sendto, client, "x", 1L, 0, named("server"), 110));
    CASE(connect_to(client, "server"));
    CASE(SYS(sendto, client, "x", 1L, 0, named("server"), 110));
    CASE(connect_to(local(SOCK_STREAM | SOCK_NONBLOCK), "server"));
    APART(interrupting() ?: connect_to(local(SOCK_STREAM), "server"));
}

static void sending(void) {
    int receiver = local(SOCK_DGRAM), sender = local(SOCK_DGRAM), ends[2];
    struct iovec one = {"x", 1};
    struct mmsghdr batch[] = {{{named("inbox"), 110, &one, 1}}, {{named("absent"), 110, &one, 1}}};
    CASE(bind_to(receiver, "inbox"));
    CASE(SYS(sendto, sender, "x", 1L, NOISY(0), named("inbox"), NOISY(110)));
    CASE(SYS(sendto, sender, "x", 1L, 0, named("inbox"), 0));
    CASE(SYS(sendto, sender, BAD, 1L, 0, named("inbox"), 110));
    CASE(SYS(sendto, sender, NULL, 0L, 0, named("inbox"), 110));
    CASE(SYS(sendto, sender, calloc(1, 1 << 26), 1L << 26, 0, named("inbox"), 110));
    CASE(send_message(sender, named("inbox"), -1, &one, 1));
    CASE(send_message(sender, named("inbox"), 110, calloc(1025, 16), 1025));
    CASE(send_message(sender, named("inbox"), 110, &(struct iovec){"x", -1}, 1));
    CASE(send_message(sender, named("inbox"), 110, BAD, 1));
    CASE(sendmsg(sender, BAD, 0));
    CASE(sendmmsg(sender, batch, 2, 0) * 10 + batch[0].msg_len);
    CASE(sendmmsg(sender, batch + 1, 1, 0));
    CASE(SYS(sendmmsg, sender, BAD, NOISY(0), 0));
    CASE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS, sender));
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS, CLOSED));
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS, -1));
    CASE(send_control(ends[0], 8, SOL_SOCKET, SCM_RIGHTS, sender));
    CASE(send_control(ends[0], 99, SOL_SOCKET, SCM_RIGHTS, sender));
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_SOCKET, SCM_CREDENTIALS, 0));
    struct iovec large = {calloc(1, 1 << 24), 1 << 24};
    CASE(send_message(ends[0], 0, 0, &large, 1) < 1 << 24);
    CASE(send_message(ends[0], 0, 0, &large, 1));
    APART(interrupting() ?: sendmsg(ends[0], &(struct msghdr){0, 0, &large, 1}, 0));
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 10000}, sizeof(struct timeval));
    CASE(sendmsg(ends[0], &(struct msghdr){0, 0, &large, 1}, 0));
    catch(SIGPIPE);
    CASE(shutdown(ends[0], SHUT_WR) ?: send_message(ends[0], 0, 0, &one, 1));
    CASE(signalled());
}

// Only this program's own loopback sockets are addressed.
static void internet(void) {
    struct { struct sockaddr_in address; char rest[240]; } own = {{AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    struct sockaddr_in6 six = {AF_INET6, 0, 0, IN6ADDR_LOOPBACK_INIT};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    int datagrams = socket(AF_INET, SOCK_DGRAM, 0);
    CASE(socket(AF_INET, SOCK_DGRAM | 0x100, 0));
    CASE(closed(SYS(socket, NOISY(AF_INET), NOISY(SOCK_DGRAM | SOCK_CLOEXEC), NOISY(0))));
    CASE(SYS(bind, server, &own, 15));
    CASE(SYS(bind, server, &own, 129));
    CASE(SYS(bind, server, &six, sizeof six));
    CASE(SYS(bind, server, &own, 128) ?: listen(server, 1));
    CASE(SYS(bind, server, &own, 16));
    CASE(SYS(getsockname, server, &own, &(int){16}) ?: SYS(connect, client, &own, 15));
    CASE(SYS(connect, client, &own, 16));
    CASE(SYS(connect, client, &own, 16));
    CASE(SYS(sendto, client, "x", 1L, 0, &own, 16));
    own.address.sin_port = 0;
    CASE(SYS(bind, datagrams, &own, 16) ?: SYS(getsockname, datagrams, &own, &(int){16}));
    CASE(listen(datagrams, 1));
    CASE(SYS(sendto, datagrams, buffer, 66000L, 0, &own, 16));
    CASE(SYS(sendto, datagrams, "x", 1L, 0, &own, 15));
    CASE(send_message(datagrams, &own, 200, &(struct iovec){"xy", 2}, 1));
    CASE(recv(datagrams, buffer, 9, MSG_DONTWAIT));
    CASE(SYS(connect, datagrams, &own, 16) ?: SYS(connect, datagrams, &(struct sockaddr){AF_UNSPEC}, 2));
}

static void cases(void) {
    umask(022);
    naming();
    sending();
    internet();
}
