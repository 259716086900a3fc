/* The system log in capability mode: cap_syslog(3). */
#ifndef ANCHO_CASPER_CAP_SYSLOG_H
#define ANCHO_CASPER_CAP_SYSLOG_H

#include <libcasper.h>
#include <stdarg.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

void cap_openlog(cap_channel_t *channel, const char *identity, int options, int facility);
void cap_closelog(cap_channel_t *channel);
int cap_setlogmask(cap_channel_t *channel, int mask);

/* Serves the two below. */
void ancho_syslog(cap_channel_t *channel, int priority, const char *text);

__attribute__((format(printf, 3, 0))) static __inline__ void
cap_vsyslog(cap_channel_t *channel, int priority, const char *format, va_list list) {
    char text[8192];
    if (vsnprintf(text, sizeof text, format, list) >= 0)
        ancho_syslog(channel, priority, text);
}

__attribute__((format(printf, 3, 4))) static __inline__ void
cap_syslog(cap_channel_t *channel, int priority, const char *format, ...) {
    va_list list;
    va_start(list, format);
    cap_vsyslog(channel, priority, format, list);
    va_end(list);
}

#ifdef __cplusplus
}
#endif

#endif
