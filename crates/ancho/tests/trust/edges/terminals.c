// The requests of ioctl_tty(2), on ptys of this program's own.
#include <sys/ioctl.h>
#include <termios.h>

static int new_master(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    unlockpt(master);
    return master;
}

static int by_name(int master, int flags) { return open(ptsname(master), flags); }
static int by_peer(int master, int flags) { return ioctl(master, TIOCGPTPEER, flags); }
static int by_folder(int master, int flags) {
    return openat(open("/dev/pts", O_PATH), strrchr(ptsname(master), '/') + 1, flags);
}
static int by_link(int master, int flags) {
    unlink("link");
    return symlink(ptsname(master), "link") ?: open("link", flags);
}

// Whether opening a pty makes it the controlling terminal.
static long acquires(int (*opener)(int, int), int leads, int flags) {
    int master = new_master();
    signal(SIGHUP, SIG_IGN);
    if (leads) setsid();
    int fd = opener(master, flags);
    return fd < 0 ? fd : tcgetsid(fd) == getpid();
}

static long flags_of(int fd) {
    return fd < 0 ? fd : (fcntl(fd, F_GETFL) & (O_ACCMODE | O_NONBLOCK)) | fcntl(fd, F_GETFD) << 30;
}

static long number(int fd, long request) {
    int value = 77;
    return ioctl(fd, request, &value) ?: value;
}

static void controlling(void) {
    APART(acquires(by_name, 1, O_RDWR));
    APART(acquires(by_name, 1, O_RDWR | O_CREAT));
    APART(acquires(by_name, 1, O_RDWR | O_NOCTTY));
    APART(acquires(by_name, 0, O_RDWR));
    APART(acquires(by_folder, 1, O_RDWR));
    APART(acquires(by_link, 1, O_RDWR));
    APART(acquires(by_peer, 1, O_RDWR));
    APART(acquires(by_peer, 1, O_WRONLY));
    APART(acquires(by_peer, 1, O_RDWR | O_NOCTTY));
}

static void peers(int master, int terminal) {
    CASE(flags_of(by_peer(master, O_RDONLY | O_NOCTTY | O_CLOEXEC)));
    CASE(flags_of(by_peer(master, O_RDWR | O_NOCTTY | O_NONBLOCK)));
    CASE(by_peer(posix_openpt(O_RDWR | O_NOCTTY), O_RDWR | O_NOCTTY));
    CASE(by_peer(terminal, O_RDWR));
    CASE(by_peer(open("/dev/null", O_RDWR), O_RDWR));
    CASE(by_peer(open("/dev/ptmx", O_PATH), O_RDWR));
    CASE(by_peer(CLOSED, O_RDWR));
}

static void settings(int master, int terminal) {
    struct termios mode;
    struct winsize size = {24, 99};
    CASE(tcgetattr(terminal, &mode) ?: tcsetattr(terminal, TCSAFLUSH, &mode));
    CASE(ioctl(terminal, TIOCSLCKTRMIOS, &mode));
    CASE(ioctl(master, TIOCSWINSZ, &size) ?: ioctl(terminal, TIOCGWINSZ, buffer) ?: buffer[2]);
    CASE(tcflow(terminal, TCOON) ?: tcflush(terminal, TCIOFLUSH) ?: number(terminal, FIONREAD));
    CASE(number(terminal, TIOCGETD));
    CASE(number(terminal, TIOCGPGRP));
    CASE(number(terminal, TIOCMGET));
    CASE(ioctl(terminal, TIOCCONS));
    CASE(ioctl(master, TIOCPKT, &(int){1}) ?: number(master, TIOCGPKT));
    CASE(ioctl(terminal, TIOCEXCL) ?: by_name(master, O_RDWR | O_NOCTTY));
    CASE(ioctl(terminal, TIOCNXCL) ?: closed(by_name(master, O_RDWR | O_NOCTTY)));
}

static void cases(void) {
    int master = new_master(), terminal = by_name(master, O_RDWR | O_NOCTTY);
    controlling();
    peers(master, terminal);
    settings(master, terminal);
}
