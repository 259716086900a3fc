/* Writes libseccomp's filter for the rules on standard input, one a line: CALL ERRNO INDEX MASK VALUE.
   An errno of 0 allows, and a mask of 0 tests nothing. */
#include <errno.h>
#include <seccomp.h>
#include <stdio.h>

int main(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    unsigned call, error, index;
    unsigned long mask, value;
    if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)))
        return 1;
    while (scanf("%u %u %u %lu %lu", &call, &error, &index, &mask, &value) == 5) {
        struct scmp_arg_cmp test = {index, SCMP_CMP_MASKED_EQ, mask, value};
        if (seccomp_rule_add_array(filter, error ? SCMP_ACT_ERRNO(error) : SCMP_ACT_ALLOW, call, mask != 0, &test))
            return 1;
    }
    return seccomp_export_bpf(filter, 1) != 0;
}
