/* Quantises a row of floats into ggml's blocks. */
#ifndef LIB_BLOCK_QUANTISER_H
#define LIB_BLOCK_QUANTISER_H

#include "proto/number.h"

/* Magnitudes must be under this, for a block's scale and minimum to fit f16. */
#define BLOCK_QUANTISER_LIMIT 0x1p21f

static inline bool block_quantiser_makes(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_Q4_K || dtype == AMXGEMM_Q6_K;
}

/* `count` is whole blocks. */
void block_quantise(char *out, amxgemm_dtype dtype, const float *values, int64_t count);

#endif
