// Commands of `fcntl`: the last known ones of each range, and then some that no sandbox may use.
#define F_GETDELEG 1039
#define F_SETDELEG 1040

static void cases(void) {
    CASE(fcntl(CLOSED, F_OFD_SETLKW, buffer));
    CASE(fcntl(CLOSED, F_GETDELEG, buffer));
    CASE(fcntl(CLOSED, F_SETDELEG, buffer));
    CASE(SYS(fcntl, CLOSED, NOISY(F_SETDELEG), buffer));
    CASE(fcntl(CLOSED, 64, buffer));
}
