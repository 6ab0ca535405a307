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

static ALWAYS_INLINE vector load_zero_points(const struct packed_weight *weight, const void *stored,
                                             int v)
{
    const int8_t *from = scales_zero_points(weight, stored) + v * LANES;
    return SIMD(cvtepi32_ps)(SIMD(cvtepi8_epi32)(LOAD_QUARTER_VECTOR(from)));
}

#endif
