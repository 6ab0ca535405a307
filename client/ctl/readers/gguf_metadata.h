/* The fields of a GGUF header, and its keys and values, of which a few say where the tensors are.
 */
#ifndef CTL_READERS_GGUF_METADATA_H
#define CTL_READERS_GGUF_METADATA_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"
#include "client/ctl/readers/tensor.h"

/* Takes the fields in turn. They are little-endian, with no padding between. */
struct gguf_cursor {
    struct bytes file;
    size_t offset; /* never past the end */
};

/* Checks that `count` items of `size` bytes can follow, without taking them. size is not 0. */
bool gguf_cursor_check_room(const struct gguf_cursor *cursor, uint64_t count, size_t size,
                            struct problem *problem);

bool gguf_cursor_take_items(struct gguf_cursor *cursor, uint64_t count, size_t size,
                            struct bytes *items, struct problem *problem);

/* Unsigned, of 1 to 8 bytes. */
bool gguf_cursor_take_number(struct gguf_cursor *cursor, size_t size, uint64_t *number,
                             struct problem *problem);

/* It may hold any bytes. */
bool gguf_cursor_take_string(struct gguf_cursor *cursor, struct bytes *string,
                             struct problem *problem);

struct gguf_value_type {
    const char *name;
    enum {
        GGUF_UNSIGNED,
        GGUF_SIGNED,
        GGUF_REAL,
        GGUF_BOOL,
        GGUF_STRING,
        GGUF_ARRAY
    } kind;
    size_t bytes; /* for a string or an array, those of an empty one */
};

bool gguf_cursor_take_type(struct gguf_cursor *cursor, const struct gguf_value_type **type,
                           struct problem *problem);

bool gguf_cursor_skip_array(struct gguf_cursor *cursor, struct problem *problem);

struct gguf_metadata {
    uint64_t alignment; /* from 1 to UINT32_MAX */
    struct split split;
};

/* Moves the cursor past `count` pairs. */
bool gguf_metadata_take(struct gguf_cursor *cursor, uint64_t count, struct gguf_metadata *metadata,
                        struct problem *problem);

#endif
