/* FreeBSD's header of the macros that make ioctl numbers. */
#ifndef ANCHO_SYS_IOCCOM_H
#define ANCHO_SYS_IOCCOM_H

#include <capsicum_helpers.h>
#include <sys/ioctl.h>

/* tcpdump first asks for the local time in capability mode, when the zone's file is out of reach. */
__attribute__((constructor)) static void load_time_zone(void) { caph_cache_tzdata(); }

#endif
