// RESOLVE_NO_XDEV, in a folder where `real` is mounted at `bound` too.
#include <linux/openat2.h>

static long stay(const char *start, const char *path) {
    struct open_how how = {O_RDONLY, 0, RESOLVE_NO_XDEV};
    return closed(SYS(openat2, open(start, O_RDONLY), path, &how, sizeof how));
}

static void cases(void) {
    symlink("bound/inner", "into"), symlink("/", "real/root"), dup2(open("real", O_RDONLY), 70);
    CASE(stay(".", "real/inner/../inner/file"));
    CASE(stay(".", "bound"));
    CASE(stay(".", "bound/inner/file"));
    CASE(stay(".", "bound/absent"));
    CASE(stay(".", "bound/../real"));
    CASE(stay(".", "into/file"));
    CASE(stay("bound", "inner/../inner/file"));
    CASE(stay("bound/inner", "../../real"));
    CASE(stay("bound", "root"));
    CASE(stay("/proc/self", "status"));
    CASE(stay("/proc/self", "fd/70"));
}
