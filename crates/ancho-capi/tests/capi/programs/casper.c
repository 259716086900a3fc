/* Casper's services, used from capability mode. Names resolve from /etc/hosts alone. */
#include "check.h"
#include <casper/cap_fileargs.h>
#include <casper/cap_grp.h>
#include <casper/cap_net.h>
#include <casper/cap_pwd.h>
#include <casper/cap_syslog.h>
#include <syslog.h>

#define WORDS(...) (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)
#define REFUSED(call) CHECK(!(call) && errno == ENOTCAPABLE)

static cap_channel_t *service(const char *name) {
    cap_channel_t *casper = (void *)CHECK(cap_init());
    cap_channel_t *channel = (void *)CHECK(cap_service_open(casper, name));
    cap_close(casper);
    return channel;
}

static const struct addrinfo stream = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};

CASE(dns_resolves_within_limits) {
    cap_channel_t *dns = service("system.dns");
    struct sockaddr_in address;
    struct addrinfo *found;
    char host[64], port[16];
    int unconnected = bound(SOCK_DGRAM, &address);
    OK(cap_enter());
    struct hostent *entry = (void *)CHECK(cap_gethostbyname(dns, "localhost"));
    CHECK(entry->h_length == 4 && !memcmp(entry->h_addr_list[0], &address.sin_addr, 4));
    CHECK(cap_getaddrinfo(dns, "localhost", "80", &stream, &found) == 0);
    CHECK(!cap_getnameinfo(dns, found->ai_addr, found->ai_addrlen, host, 64, port, 16, NI_NUMERICSERV));
    CHECK(!strncmp(host, "localhost", 9) && !strcmp(port, "80"));
    freeaddrinfo(found);
    DENIED(cap_connect(dns, unconnected, (void *)&address, sizeof address));

    OK(cap_dns_type_limit(dns, WORDS("ADDR2NAME")));
    DENIED(cap_dns_type_limit(dns, WORDS("ADDR2NAME", "NAME2ADDR")));
    CHECK(!cap_gethostbyname(dns, "localhost") && h_errno == NO_RECOVERY);
    CHECK(cap_gethostbyaddr(dns, &address.sin_addr, 4, AF_INET));
    OK(cap_dns_family_limit(dns, (int[]){AF_INET6}, 1));
    REFUSED(cap_gethostbyaddr(cap_clone(dns), &address.sin_addr, 4, AF_INET));
}

CASE(net_connects_and_binds_within_limits) {
    cap_channel_t *net = service("system.net");
    struct sockaddr_in listed, named, any = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct addrinfo *found;
    char port[8];
    int server = bound(SOCK_STREAM, &listed), sender = bound(SOCK_DGRAM, &named);
    OK(listen(server, 4));
    snprintf(port, sizeof port, "%d", ntohs(named.sin_port));
    cap_net_limit_t *limit = cap_net_limit_init(net, CAPNET_CONNECT | CAPNET_CONNECTDNS | CAPNET_NAME2ADDR | CAPNET_BIND);
    cap_net_limit_connect(limit, (void *)&listed, sizeof listed);
    cap_net_limit_bind(limit, (void *)&any, sizeof any);
    OK(cap_net_limit(cap_net_limit_name2addr(limit, "localhost", NULL)));
    DENIED(cap_net_limit(cap_net_limit_init(net, CAPNET_ADDR2NAME)));
    OK(cap_enter());

    int client = OK(socket(AF_INET, SOCK_STREAM, 0)), datagram = OK(socket(AF_INET, SOCK_DGRAM, 0));
    DENIED(cap_connect(net, OK(cap_new(client, CAP_READ)), (void *)&listed, sizeof listed));
    OK(cap_connect(net, client, (void *)&listed, sizeof listed));
    OK(accept(server, NULL, NULL));
    DENIED(cap_bind(net, datagram, (void *)&listed, sizeof listed));
    OK(cap_bind(net, datagram, (void *)&any, sizeof any));
    DENIED(cap_connect(net, datagram, (void *)&named, sizeof named));
    CHECK(cap_getaddrinfo(net, "127.0.0.1", port, &stream, &found) == EAI_SYSTEM && errno == ENOTCAPABLE);
    CHECK(cap_getaddrinfo(net, "localhost", port, &stream, &found) == 0);
    OK(cap_connect(net, datagram, found->ai_addr, found->ai_addrlen));
    CHECK(write(datagram, "x", 1) == 1 && read(sender, port, 8) == 1);

    /* A socket that Casper has bound can hear. */
    OK(getsockname(datagram, (void *)&any, &(socklen_t){sizeof any}));
    snprintf(port, sizeof port, "%d", ntohs(any.sin_port));
    CHECK(cap_getaddrinfo(net, "localhost", port, &stream, &found) == 0);
    OK(cap_connect(net, sender, found->ai_addr, found->ai_addrlen));
    CHECK(write(sender, "x", 1) == 1 && read(datagram, port, 8) == 1);
}

CASE(net_allows_any_port_of_a_host_and_only_narrows) {
    cap_channel_t *net = service("system.net");
    const int mode = CAPNET_DEPRECATED_NAME2ADDR | CAPNET_CONNECTDNS;
    struct sockaddr_in address;
    int fd = bound(SOCK_DGRAM, &address);
    OK(cap_net_limit(cap_net_limit_name2addr(cap_net_limit_init(net, mode), "localhost", NULL)));
    DENIED(cap_net_limit(cap_net_limit_init(net, mode)));
    OK(cap_enter());
    DENIED(cap_connect(net, fd, (void *)&address, sizeof address));
    CHECK(cap_gethostbyname((const cap_channel_t *)net, "localhost"));
    OK(cap_net_limit(cap_net_limit_init(net, CAPNET_CONNECTDNS)));
    OK(cap_connect(net, fd, (void *)&address, sizeof address));
}

CASE(fileargs_without_names_needs_no_service) {
    file("file");
    OK(cap_enter());
    fileargs_t *files = (void *)CHECK(fileargs_init(1, NULL, O_RDONLY, 0, NULL, FA_OPEN | FA_LSTAT));
    DENIED(fileargs_open(files, "file"));
    DENIED(fileargs_lstat(files, "file", &(struct stat){0}));
    fileargs_free(files);
    fileargs_free(NULL);
}

CASE(fileargs_opens_only_its_files) {
    cap_rights_t rights;
    struct stat status;
    char text[9] = "", *names[] = {"listed", "missing"};
    file("listed"), file("unlisted");
    cap_rights_init(&rights, CAP_READ, CAP_FSTAT, CAP_FCNTL);
    fileargs_t *files = (void *)CHECK(fileargs_init(2, names, O_RDONLY, 0, &rights, FA_OPEN | FA_LSTAT));
    fileargs_t *paths = (void *)CHECK(fileargs_init(1, names, O_RDONLY, 0, NULL, FA_REALPATH));
    char *real = realpath("listed", NULL);
    OK(cap_enter());
    int fd = OK(fileargs_open(files, "listed"));
    HAS_EXACTLY(fd, CAP_READ, CAP_FSTAT, CAP_FCNTL);
    CHECK(fgets(text, 9, (FILE *)CHECK(fileargs_fopen(files, "listed", "r"))) && !strcmp(text, "content"));
    CHECK(fileargs_lstat(files, "listed", &status) == 0 && status.st_size == 7);
    CHECK(!strcmp(fileargs_realpath(paths, "listed", NULL), real));
    FAILS(fileargs_open(files, "missing"), ENOENT);
    DENIED(fileargs_open(files, "unlisted"));
    DENIED(fileargs_open(paths, "listed"));
    REFUSED(fileargs_realpath(files, "listed", NULL));
}

CASE(accounts_are_filtered) {
    cap_channel_t *users = service("system.pwd"), *groups = service("system.grp");
    struct passwd entry, *user;
    char buffer[512];
    OK(cap_enter());
    CHECK(!strcmp(cap_getpwuid(users, 0)->pw_name, "root") && cap_getpwnam(users, "daemon"));
    CHECK(cap_getpwnam_r(users, "root", &entry, buffer, 4, &user) == ERANGE && !user);
    CHECK(cap_getpwnam_r(users, "root", &entry, buffer, 512, &user) == 0 && *user->pw_dir == '/');
    OK(cap_pwd_limit_users(users, NULL, 0, (uid_t[]){0}, 1));
    OK(cap_pwd_limit_fields(users, WORDS("pw_name")));
    OK(cap_pwd_limit_cmds(users, WORDS("getpwnam", "getpwent", "setpwent")));
    DENIED(cap_pwd_limit_fields(users, WORDS("pw_dir")));
    CHECK(!cap_getpwnam(users, "daemon"));
    REFUSED(cap_getpwuid(users, 0));
    for (int round = 0; round < 2; round++, cap_setpwent(users)) {
        user = (void *)CHECK(cap_getpwent(users));
        CHECK(!strcmp(user->pw_name, "root") && !*user->pw_dir && user->pw_uid == (uid_t)-1);
        CHECK(!cap_getpwent(users));
    }
    CHECK(cap_getgrnam(groups, "daemon"));
    OK(cap_grp_limit_groups(groups, WORDS("root"), NULL, 0));
    CHECK(!cap_getgrnam(groups, "daemon") && !strcmp(cap_getgrgid(groups, 0)->gr_name, "root"));
}

CASE(walking_accounts_with_too_little_room_skips_none) {
    cap_channel_t *users = service("system.pwd");
    struct passwd entry, *user, *expected;
    char buffer[4096];
    for (int round = 0; round < 2; round++, setpwent(), cap_setpwent(users)) {
        while ((expected = getpwent())) {
            CHECK(cap_getpwent_r(users, &entry, buffer, 4, &user) == ERANGE);
            CHECK(cap_getpwent_r(users, &entry, buffer, sizeof buffer, &user) == 0);
            CHECK(user && !strcmp(user->pw_name, expected->pw_name));
        }
        CHECK(!cap_getpwent(users));
    }
}

/* Masked lines are never sent, and the one that is has the least priority. */
CASE(syslog_honours_its_mask) {
    cap_channel_t *log = service("system.syslog");
    int errors = OK(dup(2)), copy = OK(open("copy", O_RDWR | O_CREAT, 0600));
    char text[64] = "";
    OK(cap_enter());
    OK(dup2(copy, 2));
    cap_openlog(log, "ancho-test", LOG_PERROR, LOG_USER);
    cap_setlogmask(log, LOG_MASK(LOG_DEBUG));
    cap_syslog(log, LOG_INFO, "masked");
    cap_syslog(log, LOG_DEBUG, "%d%% %s", 100, "%s");
    OK(dup2(errors, 2));
    CHECK(pread(copy, text, 63, 0) > 0 && !strcmp(text, "ancho-test: 100% %s\n"));
}

CASE(services_can_be_limited) {
    cap_channel_t *casper = (void *)CHECK(cap_init());
    CHECK(!cap_service_open(casper, "system.none") && errno == ENOENT);
    OK(cap_service_limit(casper, WORDS("system.grp")));
    OK(cap_enter());
    CHECK(!cap_init() && errno == ECAPMODE);
    REFUSED(cap_service_open(casper, "system.pwd"));
    cap_channel_t *groups = cap_wrap(cap_unwrap(cap_service_open(casper, "system.grp"), NULL), 0);
    CHECK(cap_getgrgid(groups, 0));
    REFUSED(cap_getpwuid(groups, 0));
    REFUSED(cap_service_open(groups, "system.grp"));
    int flags, fd = cap_unwrap(cap_wrap(cap_unwrap(groups, NULL), CASPER_NO_UNIQ), &flags);
    CHECK(flags == CASPER_NO_UNIQ && close(fd) == 0);
    CHECK(!cap_wrap(fd, 0) && errno == EBADF);
    FAILS(wait(NULL), ECHILD);
}
