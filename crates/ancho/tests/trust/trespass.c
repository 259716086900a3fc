/* trespass FOLDER [MARK]: tries to make FOLDER, which takes no descriptor and no process, and says
 * how that went. Before that it makes MARK among its temporary files. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **arguments) {
    const char *temporary = getenv("TMPDIR");
    if (count > 2 && (chdir(temporary ? temporary : "/tmp") || mkdir(arguments[2], 0700))) {
        perror("cannot leave a mark");
        return 1;
    }
    puts(mkdir(arguments[1], 0700) ? "confined" : "free");
    return 0;
}
