/* Resolving names in capability mode: cap_dns(3). */
#ifndef ANCHO_CASPER_CAP_DNS_H
#define ANCHO_CASPER_CAP_DNS_H

#include <libcasper.h>
#include <netdb.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

struct addrinfo;

struct hostent *cap_gethostbyname(const cap_channel_t *channel, const char *name);
struct hostent *cap_gethostbyname2(const cap_channel_t *channel, const char *name, int family);
struct hostent *cap_gethostbyaddr(const cap_channel_t *channel, const void *address, socklen_t length,
                                  int family);
int cap_getaddrinfo(cap_channel_t *channel, const char *host, const char *service,
                    const struct addrinfo *hints, struct addrinfo **result);
int cap_getnameinfo(cap_channel_t *channel, const struct sockaddr *address, socklen_t length,
                    char *host, size_t host_room, char *service, size_t service_room, int flags);

int cap_dns_type_limit(cap_channel_t *channel, const char *const *types, size_t count);
int cap_dns_family_limit(const cap_channel_t *channel, const int *families, size_t count);

#ifdef __cplusplus
}
#endif

#endif
