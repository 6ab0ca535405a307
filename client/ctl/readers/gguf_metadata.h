/* The keys and values of a GGUF header, of which a few say where the tensors are. */
#ifndef CTL_READERS_GGUF_METADATA_H
#define CTL_READERS_GGUF_METADATA_H

#include "client/ctl/readers/gguf_cursor.h"
#include "client/ctl/readers/tensor.h"

struct gguf_metadata {
    uint64_t alignment; /* from 1 to UINT32_MAX */
    struct split split;
};

/* Moves the cursor past `count` pairs. */
bool gguf_metadata_take(struct gguf_cursor *cursor, uint64_t count, struct gguf_metadata *metadata,
                        struct problem *problem);

#endif
