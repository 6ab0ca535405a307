/* The names and sizes of element types, given as any number that a caller or a message holds. */
#ifndef PROTO_DTYPE_H
#define PROTO_DTYPE_H

#include "amxgemm.h"

#include <stdbool.h>

bool dtype_is_known(uint32_t dtype);

/* Such as "bf16"; "unknown" for an unknown type. */
const char *dtype_name(uint32_t dtype);

/* 0 for an unknown name. */
amxgemm_dtype dtype_from_name(const char *name);

/* 0 for a type that is unknown, smaller than a byte or in blocks. */
int64_t dtype_bytes(uint32_t dtype);

#endif
