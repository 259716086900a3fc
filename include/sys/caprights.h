/* The type of a set of rights: cap_rights_init(3). */
#ifndef ANCHO_SYS_CAPRIGHTS_H
#define ANCHO_SYS_CAPRIGHTS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAP_RIGHTS_VERSION 0

typedef struct cap_rights {
    uint64_t cr_rights[2];
} cap_rights_t;

#ifdef __cplusplus
}
#endif

#endif
