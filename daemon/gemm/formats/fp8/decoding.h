/* tiles/decoding.h for fp8. */
#include "daemon/gemm/formats/fp8/fp8.h"
#include "daemon/gemm/tiles/floats.h"

struct factors {
    vector scales[PANEL_VECTORS];
};

static ALWAYS_INLINE struct factors load_factors(const struct packed_weight *weight, int64_t panel,
                                                 int64_t first)
{
    const float *scales = fp8_factors(weight, panel, first);
    prefetch_scales(scales, PANEL_WORD_BYTES);
    struct factors factors;
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        factors.scales[v] = SIMD(load_ps)(scales + v * LANES);
    return factors;
}

static ALWAYS_INLINE struct factors ones(void)
{
    struct factors factors;
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        factors.scales[v] = SIMD(set1_ps)(1);
    return factors;
}

/* One instruction picks a code of each pair, extends its sign and shifts it. That gives two vectors
 * of values, and the compiler sees that they share it. */
static ALWAYS_INLINE vector decode_vector(const char *w, const int element, const int v,
                                          const struct factors *factors)
{
    const integers pairs = ((const integers *)(w + element / 2 * FP8_PAIR_BYTES))[v / 2];
    const integers picker = SIMD(set1_epi16)((int16_t)(FP8_F16_FACTOR << element % 2 * 8));
    const integers halves =
        SIMD(maddubs_epi16)(picker, pairs) & SIMD(set1_epi16)((int16_t)FP8_F16_MASK);
    return SIMD(cvtph_ps)(v % 2 ? UPPER_HALF(halves) : LOWER_HALF(halves)) * factors->scales[v];
}

#define BARE_FACTORS ones()

#include "daemon/gemm/tiles/decoding.h"
