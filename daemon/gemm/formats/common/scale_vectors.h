/* Reads a stored record into vectors of VECTOR_BITS. */
#ifndef GEMM_FORMATS_COMMON_SCALE_VECTORS_H
#define GEMM_FORMATS_COMMON_SCALE_VECTORS_H

#include "daemon/gemm/formats/common/scales.h"
#include "daemon/gemm/tiles/floats.h"

/* For the columns of a panel's v-th vector. */
static ALWAYS_INLINE vector load_scales(const struct packed_weight *weight, const void *stored,
                                        int v)
{
    const uint16_t *halves = (const uint16_t *)stored + v * LANES;
    if (weight->scaling.traits & SCALING_F16_SCALES)
        return SIMD(cvtph_ps)(LOAD_HALF_VECTOR(halves));
    if (weight->scaling.traits & SCALING_BF16_SCALES)
        return (vector)((words)SIMD(cvtepu16_epi32)(LOAD_HALF_VECTOR(halves)) << 16);
    return SIMD(loadu_ps)((const float *)stored + v * LANES);
}

/* With the exponent of this above it, a level that has been made unsigned is a float. */
#define UNITS_ONLY 0x1p23f

/* By how much such a float exceeds the level less its zero point, which is then exact. */
static ALWAYS_INLINE vector load_excesses(const struct packed_weight *weight, const void *stored,
                                          int v, const int bits)
{
    const int8_t *zero_points = scales_zero_points(weight, stored) + v * LANES;
    return SIMD(cvtepi32_ps)(SIMD(cvtepi8_epi32)(LOAD_QUARTER_VECTOR(zero_points))) +
           (UNITS_ONLY + (float)(1 << (bits - 1)));
}

#endif
