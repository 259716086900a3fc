/* Every way to print an error's number. */
#include "check.h"
#include <argp.h>
#include <err.h>
#include <error.h>
#include <locale.h>
#include <syslog.h>
#include <wchar.h>

#define AFTER(code, ...) (errno = (code), __VA_ARGS__)

CASE(prints_each_way) {
    extern int __xpg_strerror_r(int, char *, size_t);
    char text[64];
    wchar_t wide[64];
    int code = atoi(arguments[2]);
    setlocale(LC_ALL, "");
    program_invocation_name = program_invocation_short_name = "name";
    /* The locale's messages are loaded on their first use. */
    strerror(ENOENT);
    OK(cap_enter());
    AFTER(0, fprintf(stderr, "%s\n", strerror(code)));
    AFTER(0, fprintf(stderr, "%s\n", strerror_r(code, text, sizeof text)));
    AFTER(0, __xpg_strerror_r(code, text, sizeof text), fprintf(stderr, "%s\n", text));
    AFTER(code, fprintf(stderr, "%s\n", strerror_l(code, duplocale(LC_GLOBAL_LOCALE))));
    AFTER(code, fprintf(stderr, "%m\n"));
    AFTER(code, dprintf(2, "%m\n"));
    AFTER(code, snprintf(text, sizeof text, "%m"), fprintf(stderr, "%s\n", text));
    AFTER(code, swprintf(wide, 64, L"%m"), fprintf(stderr, "%ls\n", wide));
    AFTER(code, perror("name"));
    AFTER(code, warn(NULL));
    AFTER(code, warnx("%m"));
    AFTER(code, error(0, code, "%d", 1));
    AFTER(code, error_at_line(0, code, "file", 2, "%s", "text"));
    AFTER(code, argp_failure(NULL, 0, code, "argp"));
    AFTER(code, openlog("name", LOG_PERROR, LOG_USER), syslog(LOG_DEBUG, "%m"));
    AFTER(code, err(3, "%s %.1f", "file", 0.5));
}

CASE(leaves_other_text_alone) {
    extern int __xpg_strerror_r(int, char *, size_t);
    char text[128], unended[2] = {'a', ' '};
    OK(cap_enter());
    CLOSED(open("file", O_RDONLY));
    snprintf(text, sizeof text, "%s%d|%5s|%-4d|%.2s|%ld|%ls|%.3m|%34m", "Unknown error ", errno, "a ", -1, unended, 1L << 40, L"w");
    CHECK(!strcmp(text, "Unknown error 194|   a |-1  |a |1099511627776|w|Not|  Not permitted in capability mode"));
    CHECK(__xpg_strerror_r(ENOENT, text, 3) == ERANGE && !strcmp(text, "No") && __xpg_strerror_r(999, text, sizeof text) == EINVAL);
    /* The stream's first use calls fstat, whose refusal is not the error to print. */
    LIMIT(1, CAP_WRITE);
    AFTER(ENOENT, printf("first: %m\n"));
}
