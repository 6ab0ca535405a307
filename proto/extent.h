/* The one place where a matrix's shape, as someone else claims it, becomes a range of bytes. */
#ifndef PROTO_EXTENT_H
#define PROTO_EXTENT_H

#include "amxgemm.h"

#include <stdbool.h>

/* What the matrix and its parts are called, for messages. */
struct matrix_names {
    const char *matrix, *rows, *columns, *ld, *dtype;
};

struct matrix_shape {
    const struct matrix_names *names;
    int64_t rows, columns;
    int64_t ld; /* 0 if dense */
    uint32_t dtype;
};

struct extent {
    int64_t rows;
    int64_t row_bytes, stride_bytes;
    int64_t bytes; /* from the first element to the end of the last; 0 without rows */
};

/* Each returns AMXGEMM_OK, or writes a sentence of at most `capacity` bytes to `why`. */

amxgemm_status extent_measure(struct extent *extent, const struct matrix_shape *shape, char *why,
                              size_t capacity);

/* Checks that the matrix, starting `offset` bytes into a block, also ends in it. */
amxgemm_status extent_check_within(const struct extent *extent, const char *matrix, uint64_t offset,
                                   uint64_t block_bytes, char *why, size_t capacity);

/* Whether two matrices share a byte, when the second starts `distance` bytes after the first. It is
 * exact, because two ranges of columns of one matrix interleave without overlapping. */
bool extents_overlap(const struct extent *first, const struct extent *second, int64_t distance);

#endif
