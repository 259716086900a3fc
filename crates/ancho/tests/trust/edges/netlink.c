// The framing, addresses and options of netlink(7). Only loopback, which every machine has, is asked about.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>

enum { LAST = 99, ASK = NLM_F_REQUEST, ASK_ACK = NLM_F_REQUEST | NLM_F_ACK };

struct request {
    struct nlmsghdr header;
    struct ifinfomsg link;
    struct rtattr attribute;
    char name[4];
};

static struct sockaddr_nl *port(unsigned number) {
    static struct sockaddr_nl address = {AF_NETLINK};
    address.nl_pid = number;
    return &address;
}

static int route(void) { return socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE); }
static long bind_to(int fd, unsigned number) { return SYS(bind, fd, port(number), 12); }

static unsigned port_of(int fd) {
    struct sockaddr_nl address = {};
    SYS(getsockname, fd, &address, &(int){sizeof address});
    return address.nl_pid;
}

static struct request request(int kind, int flags, int index, const char *name) {
    static int sequence;
    struct request made = {{sizeof made, kind, flags, ++sequence % LAST, 7}, {.ifi_index = index}, {8, IFLA_IFNAME}};
    if (name) strcpy(made.name, name);
    else made.attribute.rta_type = IFLA_EXT_MASK;
    return made;
}

// Sends a packet and prints its answers. They end with that to a further request.
static long exchange(int fd, const void *packet, size_t length) {
    if (send(fd, packet, length, 0) < 0) return -1;
    send(fd, &(struct nlmsghdr){NLMSG_HDRLEN, NLMSG_NOOP, ASK_ACK, LAST}, NLMSG_HDRLEN, 0);
    for (struct nlmsghdr *answer = (void *)buffer; recv(fd, buffer, sizeof buffer, 0) > 0;) {
        struct nlmsgerr *error = NLMSG_DATA(answer);
        struct ifinfomsg *link = NLMSG_DATA(answer);
        if (answer->nlmsg_seq == LAST) return 0;
        printf("[%d flags %x number %d ours %d", answer->nlmsg_type, answer->nlmsg_flags, answer->nlmsg_seq,
               answer->nlmsg_pid == port_of(fd));
        if (answer->nlmsg_type != NLMSG_ERROR) printf(" link %d] ", link->ifi_index);
        else printf(" error %d size %d of %d from %d] ", error->error, answer->nlmsg_len, error->msg.nlmsg_len,
                    error->msg.nlmsg_pid);
    }
    return -1;
}

#define EXCHANGE(...) CASE(exchange(fd, (struct request[]){__VA_ARGS__}, sizeof((struct request[]){__VA_ARGS__})))

static long option(int fd, int name) {
    int value = 9;
    return getsockopt(fd, SOL_NETLINK, name, &value, &(socklen_t){8}) ?: value;
}

static void addressing(void) {
    // The kernel gives no socket such a port, and the process's number keeps these tests apart.
    unsigned own = 0x40000000 + 2 * getpid();
    int first = route(), second = route();
    CASE(bind_to(first, own) ?: port_of(first) == own);
    CASE(bind_to(first, own));
    CASE(bind_to(first, own + 1));
    CASE(bind_to(second, own));
    CASE(SYS(connect, second, port(own), 12));
    CASE(SYS(sendto, second, buffer, 16L, 0, port(own), 12));
    CASE(SYS(connect, second, port(0), 12));
    int fd = first;
    EXCHANGE(request(RTM_GETLINK, ASK, 1, 0));
}

static void framing(int fd) {
    struct request cut[] = {request(RTM_GETLINK, ASK, 1, 0), request(RTM_GETLINK, ASK, 1, 0)};
    EXCHANGE(request(RTM_GETLINK, ASK, 1, 0), request(RTM_GETLINK, ASK_ACK, 0, "lo"), request(RTM_GETLINK, ASK, 0, "?"));
    EXCHANGE(request(RTM_GETLINK, ASK, 0x7fffffff, 0), request(RTM_GETLINK, ASK, 0, 0));
    EXCHANGE(request(RTM_GETLINK, 0, 1, 0), request(RTM_GETLINK, NLM_F_ACK, 1, 0));
    EXCHANGE(request(NLMSG_NOOP, ASK, 1, 0), request(NLMSG_DONE, ASK_ACK, 1, 0));
    EXCHANGE(request(RTM_SETLINK, ASK, 0x7fffffff, 0), request(9999, ASK, 1, 0));
    CASE(exchange(fd, cut, 5));
    CASE(exchange(fd, cut, sizeof cut - 1));
    CASE(exchange(fd, &(struct nlmsghdr){8, RTM_GETLINK, ASK_ACK}, NLMSG_HDRLEN));
    CASE(exchange(fd, &(struct nlmsghdr){NLMSG_HDRLEN, RTM_GETLINK, ASK_ACK}, NLMSG_HDRLEN));
}

static void options(int fd) {
    CASE(option(fd, NETLINK_CAP_ACK));
    CASE(setsockopt(fd, SOL_NETLINK, NETLINK_CAP_ACK, &(int){5}, 4) ?: option(fd, NETLINK_CAP_ACK));
    EXCHANGE(request(RTM_GETLINK, ASK, 0, "?"));
    CASE(setsockopt(fd, SOL_NETLINK, NETLINK_NO_ENOBUFS, &(int){1}, 4) ?: option(fd, NETLINK_NO_ENOBUFS));
    CASE(setsockopt(fd, SOL_NETLINK, NETLINK_EXT_ACK, BAD, 4));
    CASE(setsockopt(fd, SOL_NETLINK, 99, &(int){1}, 4));
    CASE(getsockopt(fd, SOL_NETLINK, NETLINK_EXT_ACK, buffer, &(socklen_t){3}));
    CASE(option(socket(AF_UNIX, SOCK_DGRAM, 0), NETLINK_CAP_ACK));
}

static void cases(void) {
    int fd = route();
    CASE(bind_to(fd, 0));
    addressing();
    framing(fd);
    options(fd);
}
