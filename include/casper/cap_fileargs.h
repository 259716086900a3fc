/* Opening a command line's files in capability mode: cap_fileargs(3). */
#ifndef ANCHO_CASPER_CAP_FILEARGS_H
#define ANCHO_CASPER_CAP_FILEARGS_H

#include <libcasper.h>
#include <stdio.h>
#include <sys/caprights.h>
#include <sys/stat.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FA_OPEN 1
#define FA_LSTAT 2
#define FA_REALPATH 4

typedef struct fileargs fileargs_t;

fileargs_t *fileargs_init(int count, char *const names[], int flags, mode_t mode,
                          const cap_rights_t *rights, int operations);
fileargs_t *fileargs_cinit(cap_channel_t *casper, int count, char *const names[], int flags,
                           mode_t mode, const cap_rights_t *rights, int operations);
void fileargs_free(fileargs_t *files);
int fileargs_open(fileargs_t *files, const char *name);
FILE *fileargs_fopen(fileargs_t *files, const char *name, const char *mode);
int fileargs_lstat(fileargs_t *files, const char *name, struct stat *result);
char *fileargs_realpath(fileargs_t *files, const char *name, char *result);
fileargs_t *fileargs_wrap(cap_channel_t *channel, int flags);
cap_channel_t *fileargs_unwrap(fileargs_t *files, int *flags);

#ifdef __cplusplus
}
#endif

#endif
