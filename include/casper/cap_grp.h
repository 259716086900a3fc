/* The database of groups in capability mode: cap_grp(3). */
#ifndef ANCHO_CASPER_CAP_GRP_H
#define ANCHO_CASPER_CAP_GRP_H

#include <grp.h>
#include <libcasper.h>

#ifdef __cplusplus
extern "C" {
#endif

struct group *cap_getgrent(cap_channel_t *channel);
struct group *cap_getgrnam(cap_channel_t *channel, const char *name);
struct group *cap_getgrgid(cap_channel_t *channel, gid_t id);
int cap_getgrent_r(cap_channel_t *channel, struct group *entry, char *buffer, size_t room,
                   struct group **result);
int cap_getgrnam_r(cap_channel_t *channel, const char *name, struct group *entry, char *buffer,
                   size_t room, struct group **result);
int cap_getgrgid_r(cap_channel_t *channel, gid_t id, struct group *entry, char *buffer,
                   size_t room, struct group **result);
int cap_setgroupent(cap_channel_t *channel, int stay_open);
int cap_setgrent(cap_channel_t *channel);
void cap_endgrent(cap_channel_t *channel);

int cap_grp_limit_cmds(cap_channel_t *channel, const char *const *commands, size_t count);
int cap_grp_limit_fields(cap_channel_t *channel, const char *const *fields, size_t count);
int cap_grp_limit_groups(cap_channel_t *channel, const char *const *names, size_t name_count,
                         const gid_t *ids, size_t id_count);

#ifdef __cplusplus
}
#endif

#endif
