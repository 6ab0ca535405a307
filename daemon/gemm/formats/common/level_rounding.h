/* Defines the round_function named ROUND for integer levels, after a format's levels.h.
 *
 * Each vector of floats has two elements of eight columns,
 * in turn. Two such vectors then round to half a word of a bf16 panel, with nothing to shuffle. */
#define VECTOR_BITS 512
#include "daemon/gemm/formats/common/scale_vectors.h"

#define W_PARTS (8 / W_BITS)
#define LOW_BYTES 0x1111111111111111

/* The column of each lane, in the first vector of two. */
static const words paired = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
static const words alternate = {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1};

/* For 16 columns. */
struct factors {
    vector scales[2], excesses[2];
};

static ALWAYS_INLINE struct factors load_factors(const struct packed_weight *weight,
                                                 const void *stored, int v)
{
    const vector scales = load_scales(weight, stored, v);
    const vector excesses = load_excesses(weight, stored, v, W_BITS);
    struct factors factors;
    UNROLLED
    for (unsigned i = 0; i < 2; i++) {
        factors.scales[i] = _mm512_permutexvar_ps((__m512i)(paired + 8 * i), scales);
        factors.excesses[i] = _mm512_permutexvar_ps((__m512i)(paired + 8 * i), excesses);
    }
    return factors;
}

/* The first or the second pair of each column's four unsigned levels. */
static ALWAYS_INLINE __m512i round_pair(words levels, const unsigned pair,
                                        const struct factors *factors)
{
    vector values[2];
    UNROLLED
    for (unsigned i = 0; i < 2; i++) {
        const words bytes = 4 * (paired + 8 * i) + 2 * pair + alternate;
        const __m512i floats = _mm512_mask_permutexvar_epi8(
            (__m512i)_mm512_set1_ps(UNITS_ONLY), LOW_BYTES, (__m512i)bytes, (__m512i)levels);
        values[i] = ((vector)floats - factors->excesses[i]) * factors->scales[i];
    }
    return (__m512i)_mm512_cvtne2ps_pbh(values[1], values[0]);
}

void ROUND(struct rounding *rounding, int64_t first, char *restrict chunk)
{
    const struct packed_weight *weight = rounding->weight;
    const int64_t panel = rounding->panel;
    const void *stored = scales_stored(weight, panel, first);
    const words *w = (const words *)(packed_weight_panel(weight, panel) + first * NR * W_BITS / 8);
    prefetch_scales(stored, scales_record_bytes(weight));
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const struct factors factors = load_factors(weight, stored, v);
        UNROLLED
        for (int64_t word = 0; word < DECODED_ELEMENTS / WORD_BYTES; word++) {
            const words levels =
                UNPACK_LEVELS(w[word / W_PARTS * PANEL_VECTORS + v], word % W_PARTS) ^
                ((1 << W_BITS) / 2 - LEVEL_OFFSET) * 0x01010101u;
            __m512i *out = (__m512i *)(chunk + 2 * word * PANEL_WORD_BYTES) + v;
            out[0] = round_pair(levels, 0, &factors);
            out[PANEL_VECTORS] = round_pair(levels, 1, &factors);
        }
    }
}
