/* A file may be opened only if its path matches an extended regular expression:
 *
 *     ancho run -w . --rule './open_regex.so=^/(usr|etc|home)/;\.o$' -- make
 *
 * The argument is READ;WRITE, or one expression for both.
 */
#define _POSIX_C_SOURCE 200809L
#include <ancho/rule.h>
#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const ancho_rule_calls[] = {"open", NULL};

static regex_t readable, writable;

static int compile(regex_t *compiled, const char *text) {
    char cause[128];
    int error = regcomp(compiled, text, REG_EXTENDED | REG_NOSUB);
    if (error != 0) {
        regerror(error, compiled, cause, sizeof cause);
        fprintf(stderr, "open_regex: %s: %s\n", text, cause);
    }
    return error == 0;
}

int ancho_rule_init(const char *argument) {
    char *first = argument ? strdup(argument) : NULL;
    if (first == NULL) {
        fputs("open_regex: write --rule 'open_regex.so=READ;WRITE'\n", stderr);
        return 0;
    }
    char *second = strchr(first, ';');
    if (second != NULL)
        *second++ = '\0';
    int compiled = compile(&readable, first) && compile(&writable, second ? second : first);
    free(first);
    return compiled;
}

static int passes(const struct ancho_call *call, unsigned access, const regex_t *allowed) {
    return !(call->access & access) || regexec(allowed, call->path, 0, NULL, 0) == 0;
}

int check_rule(const struct ancho_call *call) {
    if (passes(call, ANCHO_READS, &readable) && passes(call, ANCHO_WRITES, &writable))
        return 1;
    /* The program chose the name, which must not be able to steer the terminal. */
    char shown[256];
    snprintf(shown, sizeof shown, "%s", call->path);
    for (char *at = shown; *at; at++)
        *at = iscntrl((unsigned char)*at) ? '?' : *at;
    fprintf(stderr, "open_regex: refused %s\n", shown);
    return 0;
}
