/* A tensor's values as the library takes them: little-endian, and apart from any scales. */
#ifndef CTL_READERS_VALUES_H
#define CTL_READERS_VALUES_H

#include "client/ctl/readers/tensor.h"

/* Start from zeroes, and destroy it even after a failure. */
struct values {
    const char *data; /* the file's own bytes wherever they will do */
    amxgemm_dtype dtype;
    float *scales; /* one for each block; NULL if there are none */
    char *copy;
};

/* The tensor must have a dtype or blocks, and lie in a mapped file. The values keep the file's
 * order. */
bool values_read(struct values *values, const struct tensor *tensor, struct problem *problem);

/* The same, but row-major whatever the file's order. */
bool values_read_by_rows(struct values *values, const struct tensor *tensor,
                         struct problem *problem);

/* For a tensor of blocks: as F32, with the scales multiplied in. */
bool values_read_expanded(struct values *values, const struct tensor *tensor,
                          struct problem *problem);

void values_destroy(struct values *values);

#endif
