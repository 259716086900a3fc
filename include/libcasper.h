/* Casper, which serves a program in capability mode: libcasper(3). */
#ifndef ANCHO_LIBCASPER_H
#define ANCHO_LIBCASPER_H

#include <stddef.h>
#include <sys/nv.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CASPER_NO_UNIQ 1

typedef struct cap_channel cap_channel_t;

cap_channel_t *cap_init(void);
cap_channel_t *cap_service_open(const cap_channel_t *casper, const char *name);
int cap_service_limit(const cap_channel_t *casper, const char *const *names, size_t count);
cap_channel_t *cap_clone(const cap_channel_t *channel);
void cap_close(cap_channel_t *channel);
int cap_sock(const cap_channel_t *channel);
cap_channel_t *cap_wrap(int fd, int flags);
int cap_unwrap(cap_channel_t *channel, int *flags);

#ifdef __cplusplus
}
#endif

#endif
