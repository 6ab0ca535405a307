/* fp8 on its way to AMX. Where a panel's columns all have one factor, as they do if the weight is
 * bare or has a scale for each square block, there are only 128 magnitudes to round, and the rest
 * is looking them up. */
#define VECTOR_BITS 512

#include "daemon/gemm/formats/fp8/fp8.h"
#include "daemon/gemm/tiles/floats.h"

typedef uint8_t bytes __attribute__((vector_size(sizeof(vector))));
typedef uint16_t halves __attribute__((vector_size(sizeof(vector))));

#define FOUR_FROM(n) (n), (n) + 1, (n) + 2, (n) + 3
#define SIXTEEN_FROM(n) FOUR_FROM(n), FOUR_FROM((n) + 4), FOUR_FROM((n) + 8), FOUR_FROM((n) + 12)

/* 32 codes, each with its sign extended, times the scales for each half of them. */
static ALWAYS_INLINE __m512i round_codes(halves codes, const vector scales[2])
{
    const __m512i f16 = (__m512i)(codes * FP8_F16_FACTOR & FP8_F16_MASK);
    return (__m512i)_mm512_cvtne2ps_pbh(_mm512_cvtph_ps(UPPER_HALF(f16)) * scales[1],
                                        _mm512_cvtph_ps(LOWER_HALF(f16)) * scales[0]);
}

static void round_each(__m512i *restrict out, const char *codes, const float *scales)
{
    const words paired = (words){SIXTEEN_FROM(0)} / 2;
    vector paired_scales[PANEL_VECTORS][2];
    UNROLLED
    for (unsigned i = 0; i < 2 * PANEL_VECTORS; i++)
        paired_scales[i / 2][i % 2] = _mm512_permutexvar_ps((__m512i)(paired + i % 2 * 8),
                                                            _mm512_load_ps(scales + i / 2 * LANES));
    UNROLLED
    for (int64_t i = 0; i < CHUNK_WORDS; i++, codes += FP8_PAIR_BYTES) {
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            *out++ = round_codes((halves)_mm512_cvtepi8_epi16(((const __m256i *)codes)[v]),
                                 paired_scales[v]);
    }
}

/* The two bytes of the bf16 that each positive code becomes. Zeroes are right for a scale of 0. */
struct __attribute__((may_alias)) table {
    __m512i low_bytes[2], high_bytes[2];
    uint32_t scale_bits;
};

_Static_assert(sizeof(struct table) <= sizeof((struct rounding){0}.memo), "it is the memo");

static void fill_table(struct table *table, float scale)
{
    const vector scales[2] = {_mm512_set1_ps(scale), _mm512_set1_ps(scale)};
    const halves first_codes = {SIXTEEN_FROM(0), SIXTEEN_FROM(16)};
    const bytes even =
        2 * (bytes){SIXTEEN_FROM(0), SIXTEEN_FROM(16), SIXTEEN_FROM(32), SIXTEEN_FROM(48)};
    UNROLLED
    for (int i = 0; i < 2; i++) {
        const __m512i lesser = round_codes(first_codes + (uint16_t)(64 * i), scales);
        const __m512i greater = round_codes(first_codes + (uint16_t)(64 * i + 32), scales);
        table->low_bytes[i] = _mm512_permutex2var_epi8(lesser, (__m512i)even, greater);
        table->high_bytes[i] = _mm512_permutex2var_epi8(lesser, (__m512i)(even + 1), greater);
    }
    table->scale_bits = f32_to_bits(scale);
}

static void look_up_each(__m512i *restrict out, const __m512i *codes, const struct table *table)
{
    const __m512i for_unpacking = {0, 4, 1, 5, 2, 6, 3, 7}; /* which takes half of each quarter */
    UNROLLED
    for (int64_t i = 0; i < CHUNK_WORDS; i++) {
        const __m512i index = _mm512_permutexvar_epi64(for_unpacking, codes[i]);
        const __m512i low =
            _mm512_permutex2var_epi8(table->low_bytes[0], index, table->low_bytes[1]);
        const __m512i high =
            _mm512_permutex2var_epi8(table->high_bytes[0], index, table->high_bytes[1]) ^
            (index & _mm512_set1_epi8(INT8_MIN));
        *out++ = _mm512_unpacklo_epi8(low, high);
        *out++ = _mm512_unpackhi_epi8(low, high);
    }
}

void fp8_round_avx512vbmi(struct rounding *rounding, int64_t first, char *restrict chunk)
{
    const char *codes = packed_weight_panel(rounding->weight, rounding->panel) + first * NR;
    const float *scales = fp8_factors(rounding->weight, rounding->panel, first);
    const __m512i *bits = (const __m512i *)scales;
    const __m512i of_first = (__m512i)_mm512_set1_ps(scales[0]);
    prefetch_scales(scales, PANEL_WORD_BYTES);
    if (_mm512_cmpneq_epi32_mask(bits[0], of_first) | _mm512_cmpneq_epi32_mask(bits[1], of_first)) {
        round_each((__m512i *)chunk, codes, scales);
        return;
    }
    struct table *table = (struct table *)rounding->memo;
    if (table->scale_bits != f32_to_bits(scales[0]))
        fill_table(table, scales[0]);
    look_up_each((__m512i *)chunk, (const __m512i *)codes, table);
}
