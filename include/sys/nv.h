/* Casper's clients include this. Only the type's name is here: ancho has no libnv. */
#ifndef ANCHO_SYS_NV_H
#define ANCHO_SYS_NV_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nvlist nvlist_t;

#ifdef __cplusplus
}
#endif

#endif
