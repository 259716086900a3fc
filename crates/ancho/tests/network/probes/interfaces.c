/* Prints each address that getifaddrs lists, with the name that its interface's index leads to. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>

int main(void) {
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return puts("refused"), 0;
    for (struct ifaddrs *it = all; it; it = it->ifa_next) {
        char name[IF_NAMESIZE] = "", text[INET6_ADDRSTRLEN];
        int family = it->ifa_addr ? it->ifa_addr->sa_family : AF_UNSPEC;
        void *v4 = &((struct sockaddr_in *)it->ifa_addr)->sin_addr;
        void *v6 = &((struct sockaddr_in6 *)it->ifa_addr)->sin6_addr;
        if_indextoname(if_nametoindex(it->ifa_name), name);
        if (family == AF_INET || family == AF_INET6)
            printf("%s %s\n", name, inet_ntop(family, family == AF_INET ? v4 : v6, text, sizeof text));
    }
    return 0;
}
