/* Nothing may be deleted:
 *
 *     ancho run -w . --rule ./no_unlink.so -- make
 */
#include <ancho/rule.h>
#include <stdio.h>

const char *const ancho_rule_calls[] = {"unlink", NULL};

int check_rule(const struct ancho_call *call) {
    fprintf(stderr, "no_unlink: refused %s for process %d\n", call->name, (int)call->pid);
    return 0;
}
