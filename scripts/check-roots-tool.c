/* tool HOST PORT: connects and prints its user's name, by way of its own C library, or prints "refused". */
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct addrinfo *found, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    if (argc != 3 || getaddrinfo(argv[1], argv[2], &wanted, &found) != 0)
        return 2;
    if (connect(socket(AF_INET, SOCK_STREAM, 0), found->ai_addr, found->ai_addrlen) < 0)
        return puts("refused") < 0;
    struct passwd *user = getpwuid(getuid());
    return user == NULL || puts(user->pw_name) < 0;
}
