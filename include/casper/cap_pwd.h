/* The database of users in capability mode: cap_pwd(3). */
#ifndef ANCHO_CASPER_CAP_PWD_H
#define ANCHO_CASPER_CAP_PWD_H

#include <libcasper.h>
#include <pwd.h>

#ifdef __cplusplus
extern "C" {
#endif

struct passwd *cap_getpwent(cap_channel_t *channel);
struct passwd *cap_getpwnam(cap_channel_t *channel, const char *name);
struct passwd *cap_getpwuid(cap_channel_t *channel, uid_t id);
int cap_getpwent_r(cap_channel_t *channel, struct passwd *entry, char *buffer, size_t room,
                   struct passwd **result);
int cap_getpwnam_r(cap_channel_t *channel, const char *name, struct passwd *entry, char *buffer,
                   size_t room, struct passwd **result);
int cap_getpwuid_r(cap_channel_t *channel, uid_t id, struct passwd *entry, char *buffer,
                   size_t room, struct passwd **result);
int cap_setpassent(cap_channel_t *channel, int stay_open);
void cap_setpwent(cap_channel_t *channel);
void cap_endpwent(cap_channel_t *channel);

int cap_pwd_limit_cmds(cap_channel_t *channel, const char *const *commands, size_t count);
int cap_pwd_limit_fields(cap_channel_t *channel, const char *const *fields, size_t count);
int cap_pwd_limit_users(cap_channel_t *channel, const char *const *names, size_t name_count,
                        const uid_t *ids, size_t id_count);

#ifdef __cplusplus
}
#endif

#endif
