/* How fp8 is stored. A panel has a byte for each column and element of K, and then a row of NR
 * scales for each group.
 *
 * Moved into the place of an f16, a code has 1/256 of its value, subnormals included, and hardware
 * converts that at full speed. So the scales are stored 256 times as great, and the 16 bits of
 * lane i have column i in their low byte and column 16 + i in their high one. */
#ifndef GEMM_FORMATS_FP8_FP8_H
#define GEMM_FORMATS_FP8_FP8_H

#include "daemon/gemm/formats/common/wide.h"

#define FP8_SCALE_FACTOR 256.0f
#define FP8_F16_MASK 0xBF80 /* the sign, and all but the highest bit of the exponent */

decode_function fp8_decode_avx2, fp8_decode_avx512f;
fused_function fp8_fused_avx2, fp8_fused_avx512f;

static inline int64_t fp8_byte_of(int64_t column)
{
    return column % (NR / 2) * 2 + column / (NR / 2);
}

static inline const char *fp8_codes(const struct packed_weight *weight, int64_t panel,
                                    int64_t element)
{
    return packed_weight_panel(weight, panel) + element * NR;
}

/* For an element below k. */
static inline float *fp8_scales(const struct packed_weight *weight, int64_t panel, int64_t element)
{
    const uint32_t group_size = weight->scaling.group_size;
    const int64_t group = group_size ? (uint32_t)element / group_size : 0;
    return (float *)(packed_weight_panel(weight, panel) + weight->chunks * PANEL_CHUNK_BYTES) +
           group * NR;
}

#endif
