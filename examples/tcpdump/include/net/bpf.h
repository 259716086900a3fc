/* The two commands that tcpdump keeps on FreeBSD's capture device. A packet socket knows neither,
 * so on Linux the limit leaves it no ioctl that does anything. */
#ifndef ANCHO_NET_BPF_H
#define ANCHO_NET_BPF_H

#include <sys/ioctl.h>

#define BIOCGSTATS _IO('B', 111)
#define BIOCROTZBUF _IO('B', 128)

#endif
