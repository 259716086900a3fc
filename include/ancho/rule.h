/* A rule for `ancho run --rule FILE.so[=ARGUMENT]`.
 *
 *     cc -shared -fPIC -o rule.so rule.c
 *
 * A rule runs outside the sandbox, in a process of its own, and is asked about one call at a time.
 * What it prints goes to standard error. If it crashes, or takes 5 seconds over a call, that call
 * and every later one that it names are refused.
 */
#ifndef ANCHO_RULE_H
#define ANCHO_RULE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANCHO_RULE_VERSION 1

/* The bits of `access`. */
#define ANCHO_READS 1u  /* reads, executes or looks at the file */
#define ANCHO_WRITES 2u /* writes, creates, changes or removes it */

/* A copy of a call's arguments, valid until check_rule returns. An allowed call is made on this
 * same copy. Later versions add fields at the end, and change none. */
struct ancho_call {
    uint32_t size;           /* of this structure, as the running ancho knows it */
    uint32_t version;        /* the running ancho's ANCHO_RULE_VERSION */
    const char *name;        /* the call that was made, such as "openat" */
    long number;             /* its number, such as SYS_openat */
    pid_t pid;               /* the calling process, as it is numbered outside the sandbox */
    pid_t tid;               /* the calling thread, likewise */
    uint64_t args[6];        /* the argument registers; pointers are the caller's */
    const char *path;        /* the file: absolute, with no link, "." or ".."; or NULL */
    int flags;               /* the call's flags, wherever this variant keeps them; or 0 */
    unsigned access;         /* what the call does to `path` */
    const char *address;     /* "IP:PORT", "udp:IP:PORT", "unix:PATH" or "unix:@NAME"; or NULL */
    const char *const *argv; /* of the program to be executed, ended by NULL; or NULL */
    const char *argument;    /* the ARGUMENT of --rule, or NULL */
};

/* Whether the running ancho fills in `field`. */
#define ANCHO_CALL_HAS(call, field) \
    ((call)->size >= offsetof(struct ancho_call, field) + sizeof((call)->field))

#pragma GCC visibility push(default)

/* The calls that the rule is about, ended by NULL. Each name covers its family, as "open" does
 * openat, openat2 and creat. */
extern const char *const ancho_rule_calls[];

/* Returns non-zero to allow the call, or zero to fail it with EPERM. A call that names two files,
 * as rename does, is asked about once for each. */
int check_rule(const struct ancho_call *call);

/* Optional. Called once, before the program starts, with the ARGUMENT of --rule or NULL. Returns
 * non-zero to go on, or zero to refuse the run. */
int ancho_rule_init(const char *argument);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
