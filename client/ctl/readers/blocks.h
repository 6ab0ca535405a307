/* GGUF's Q8_0 and Q4_0, in which a row is a run of blocks: an f16 scale and then 32 integers. */
#ifndef CTL_READERS_BLOCKS_H
#define CTL_READERS_BLOCKS_H

#include "amxgemm.h"
#include "client/ctl/readers/bytes.h"

enum {
    BLOCK_ELEMENTS = 32,
    BLOCK_SCALE_BYTES = 2,
    BLOCK_Q8_0_BYTES = BLOCK_SCALE_BYTES + BLOCK_ELEMENTS,
    BLOCK_Q4_0_BYTES = BLOCK_SCALE_BYTES + BLOCK_ELEMENTS / 2,
};

struct block_format {
    amxgemm_dtype dtype; /* that holds the same integers */
    size_t bytes;
};

extern const struct block_format block_q8_0, block_q4_0;

/* Writes the integers as the format's dtype, which takes all of a block's bytes but the scale's,
 * and a scale for each block. */
void blocks_separate(const struct block_format *format, struct bytes blocks, char *integers,
                     float *scales);

/* Writes each integer times its scale. f32 holds these exactly: they have at most 8 + 11 bits. */
void blocks_expand(const struct block_format *format, struct bytes blocks, float *values);

#endif
