/* The types of GGUF's tensors. */
#ifndef CTL_READERS_GGUF_TYPES_H
#define CTL_READERS_GGUF_TYPES_H

#include "client/ctl/readers/blocks.h"

struct gguf_type {
    const char *name;                /* NULL if unknown */
    int block_elements, block_bytes; /* 0 if unknown */

    /* A type that can be loaded has one of these. */
    amxgemm_dtype dtype;
    const struct block_format *blocks;
};

struct gguf_type gguf_type_of(uint64_t code);

#endif
