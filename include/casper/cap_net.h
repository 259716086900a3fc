/* Connecting, binding and resolving in capability mode: cap_net(3). */
#ifndef ANCHO_CASPER_CAP_NET_H
#define ANCHO_CASPER_CAP_NET_H

#include <casper/cap_dns.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAPNET_ADDR2NAME 0x01
#define CAPNET_NAME2ADDR 0x02
#define CAPNET_DEPRECATED_ADDR2NAME 0x04
#define CAPNET_DEPRECATED_NAME2ADDR 0x08
#define CAPNET_CONNECT 0x10
#define CAPNET_BIND 0x20
#define CAPNET_CONNECTDNS 0x40

typedef struct cap_net_limits cap_net_limit_t;

int cap_bind(cap_channel_t *channel, int fd, const struct sockaddr *address, socklen_t length);
int cap_connect(cap_channel_t *channel, int fd, const struct sockaddr *address, socklen_t length);

cap_net_limit_t *cap_net_limit_init(cap_channel_t *channel, uint64_t mode);
int cap_net_limit(cap_net_limit_t *limit);
void cap_net_free(cap_net_limit_t *limit);
cap_net_limit_t *cap_net_limit_name2addr(cap_net_limit_t *limit, const char *host,
                                         const char *service);
cap_net_limit_t *cap_net_limit_name2addr_family(cap_net_limit_t *limit, const int *families,
                                                size_t count);
cap_net_limit_t *cap_net_limit_addr2name(cap_net_limit_t *limit, const struct sockaddr *address,
                                         socklen_t length);
cap_net_limit_t *cap_net_limit_addr2name_family(cap_net_limit_t *limit, const int *families,
                                                size_t count);
cap_net_limit_t *cap_net_limit_connect(cap_net_limit_t *limit, const struct sockaddr *address,
                                       socklen_t length);
cap_net_limit_t *cap_net_limit_bind(cap_net_limit_t *limit, const struct sockaddr *address,
                                    socklen_t length);

#ifdef __cplusplus
}
#endif

#endif
