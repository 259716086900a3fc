/* The name that Capsicum's header has in the patches for Linux. */
#ifndef ANCHO_LINUX_CAPSICUM_H
#define ANCHO_LINUX_CAPSICUM_H

#include <sys/capsicum.h>

#endif
