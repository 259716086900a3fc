// Calls that name a socket's address, with the lengths and messages that their manual pages speak of.
#include <linux/netlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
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

static long send_credentials(int fd, int process) {
    struct { struct cmsghdr header; struct ucred sender; } control = {
        {CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS}, {process, getuid(), getgid()}};
    return sendmsg(fd, &(struct msghdr){0, 0, &(struct iovec){"x", 1}, 1, &control, sizeof control}, 0);
}

// Like `interrupting`, with a handler that asks for calls to be restarted.
static int restarting(void) {
    return interrupting() ?: sigaction(SIGALRM, &(struct sigaction){.sa_handler = note, .sa_flags = SA_RESTART}, 0);
}

static long drain(int fd) {
    static char all[200000];
    return recv(fd, all, sizeof all, MSG_DONTWAIT);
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
    int wordy = local(SOCK_STREAM);
    CASE(bind_to(wordy, repeated('n', 107)) ?: listen(wordy, 1) ?: name_length(wordy, 110));
    CASE(connect_to(local(SOCK_STREAM), repeated('n', 107)));
    CASE(bind_to(client, repeated('n', 107)));
    CASE(system("ls -A"));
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
    CASE(put("sealed", "", 0444) ?: connect_to(client, "sealed"));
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
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_SOCKET, 999, 0));
    CASE(send_control(ends[0], CMSG_LEN(4), SOL_IP, 999, 0));
    CASE(send_credentials(ends[0], getpid()));
    CASE(send_credentials(ends[0], getppid()));
    struct iovec large = {calloc(1, 1 << 24), 1 << 24};
    CASE(send_message(ends[0], 0, 0, &large, 1) < 1 << 24);
    CASE(send_message(ends[0], 0, 0, &large, 1));
    APART(interrupting() ?: sendmsg(ends[0], &(struct msghdr){0, 0, &large, 1}, 0));
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 10000}, sizeof(struct timeval));
    CASE(sendmsg(ends[0], &(struct msghdr){0, 0, &large, 1}, 0));
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){1000, 0}, sizeof(struct timeval));
    APART(restarting() ?: sendmsg(ends[0], &(struct msghdr){0, 0, &large, 1}, 0));
    catch(SIGPIPE);
    CASE(shutdown(ends[0], SHUT_WR) ?: send_message(ends[0], 0, 0, &one, 1));
    CASE(signalled());
    CASE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CASE(sendmsg(ends[0], &(struct msghdr){0, 0, &(struct iovec){large.iov_base, 140000}, 1}, MSG_OOB | MSG_DONTWAIT));
    CASE(drain(ends[1]));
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
    CASE(SYS(sendto, client, "x", 1L, 0, &own, 3));
    CASE(listen(client, 1));
    int of_six = socket(AF_INET6, SOCK_STREAM, 0);
    if (of_six >= 0) CASE(SYS(connect, of_six, &own, 16));
    own.address.sin_port = 0;
    CASE(SYS(bind, datagrams, &own, 16) ?: SYS(getsockname, datagrams, &own, &(int){16}));
    CASE(listen(datagrams, 1));
    CASE(SYS(sendto, datagrams, buffer, 66000L, 0, &own, 16));
    CASE(SYS(sendto, datagrams, "x", 1L, 0, &own, 15));
    CASE(send_message(datagrams, &own, 200, &(struct iovec){"xy", 2}, 1));
    CASE(recv(datagrams, buffer, 9, MSG_DONTWAIT));
    struct sockaddr_in unspecified = {AF_UNSPEC, own.address.sin_port, own.address.sin_addr};
    CASE(SYS(sendto, datagrams, "xyz", 3L, 0, &unspecified, 16) < 0 ? -1 : recv(datagrams, buffer, 9, 0));
    CASE(SYS(sendto, datagrams, "xyz", 3L, 0, &unspecified, 15));
    CASE(SYS(bind, socket(AF_INET, SOCK_DGRAM, 0), &unspecified, 16));
    CASE(SYS(bind, socket(AF_INET, SOCK_DGRAM, 0), &(struct sockaddr){AF_UNSPEC}, 16));
    CASE(SYS(connect, datagrams, &own, 16));
    CASE(send_control(datagrams, CMSG_LEN(4), SOL_SOCKET, SO_TIMESTAMPING, 0));
    CASE(send_control(datagrams, CMSG_LEN(4), SOL_SOCKET, SO_PRIORITY, 1));
    CASE(send_control(datagrams, CMSG_LEN(4), SOL_SOCKET, SO_MARK, 1));
    CASE(send_control(datagrams, CMSG_LEN(4), SOL_SOCKET, 999, 0));
    CASE(send_control(datagrams, CMSG_LEN(4), SOL_IP, 999, 0));
    CASE(send_control(datagrams, CMSG_LEN(4), 999, 999, 0));
    CASE(SYS(connect, datagrams, &(struct sockaddr){AF_UNSPEC}, 2));
    int of_six_too = socket(AF_INET6, SOCK_DGRAM, 0);
    if (of_six_too >= 0) CASE(SYS(sendto, of_six_too, "x", 1L, 0, &unspecified, 16));
}

// The first two words of the answer, which hold any number and any IPv4 address.
static long ask(int fd, long request, const char *name) {
    struct ifreq question = {};
    strcpy(question.ifr_name, name);
    return ioctl(fd, request, &question) ?: *(long *)&question.ifr_addr;
}

static void interfaces(void) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CASE(ask(CLOSED, SIOCGIFINDEX, "lo"));
    CASE(ask(open(".", O_RDONLY), SIOCGIFINDEX, "lo"));
    CASE(ask(open("sealed", O_PATH), SIOCGIFINDEX, "lo"));
    CASE(ask(fd, SIOCGIFINDEX, "lo:label"));
    CASE(ask(fd, SIOCGIFINDEX, "absent"));
    CASE(ask(fd, SIOCGIFADDR, "lo"));
    CASE(ask(fd, SIOCGIFDSTADDR, "lo"));
    CASE(ask(fd, SIOCGIFBRDADDR, "lo"));
    CASE(ask(fd, SIOCGIFNETMASK, "lo"));
    CASE(ask(fd, SIOCGIFMETRIC, "lo"));
    CASE(ask(fd, SIOCGIFMAP, "lo"));
    CASE(ask(fd, SIOCGIFTXQLEN, "lo") >= 0);
    CASE(ask(fd, SIOCSIFMTU, "absent"));
    CASE(ioctl(fd, SIOCGIFINDEX, at_edge(&(struct ifreq){{"lo"}}, sizeof(struct ifreq) - 1)));
    CASE(socket(AF_NETLINK, SOCK_STREAM, NETLINK_ROUTE));
    CASE(socket(AF_NETLINK, SOCK_RAW | 0x100, NETLINK_ROUTE));
}

static void cases(void) {
    umask(022);
    naming();
    sending();
    internet();
    interfaces();
}
