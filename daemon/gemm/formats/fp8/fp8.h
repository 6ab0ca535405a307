/* How fp8 is stored. A panel is [pair of K][column][2] codes, and then a row of NR scales for each
 * group.
 *
 * Moved into the place of an f16, a code has 1/256 of its value, subnormals included, and hardware
 * converts that at full speed. So the scales are stored 256 times as great. */
#ifndef GEMM_FORMATS_FP8_FP8_H
#define GEMM_FORMATS_FP8_FP8_H

#include "daemon/gemm/formats/common/wide.h"

#define W_BITS 8
#define FP8_PAIR_BYTES (2 * NR)
#define FP8_SCALE_FACTOR 256.0f

/* A signed code times the first, and then masked with the second, is in the place of an f16. */
#define FP8_F16_FACTOR 128
#define FP8_F16_MASK 0xBF80

/* For an element below k. */
static inline float *fp8_scales(const struct packed_weight *weight, int64_t panel, int64_t element)
{
    const uint32_t group_size = weight->scaling.group_size;
    const int64_t group = group_size ? (uint32_t)element / group_size : 0;
    return (float *)(packed_weight_panel(weight, panel) + weight->chunks * PANEL_CHUNK_BYTES) +
           group * NR;
}

/* Those that it is decoded with, which for a bare weight are these. */
extern const float fp8_ones[NR];

static inline const float *fp8_factors(const struct packed_weight *weight, int64_t panel,
                                       int64_t element)
{
    return weight->scaling.group_size ? fp8_scales(weight, panel, element) : fp8_ones;
}

#endif
