/* Reads what panel.h describes, a vector of columns at a time. It needs what lanes.h does, and is
 * meant for a constant scheme. */
#ifndef GEMM_FORMATS_BLOCKS_UNPACK_H
#define GEMM_FORMATS_BLOCKS_UNPACK_H

#include "daemon/gemm/formats/blocks/lanes.h"

#ifdef VNNI
#define HAS_VNNI true
#else
#define HAS_VNNI false
#endif

/* In every 16 bytes of a vector. */
static ALWAYS_INLINE vector repeat_sixteen(__m128i bytes)
{
#if VECTOR_BITS == 512
    return (vector)_mm512_broadcast_i32x4(bytes);
#else
    return (vector)_mm256_broadcastsi128_si256(bytes);
#endif
}

/* So many bits of each byte of a row, from bit `from` to bit `to`. */
static ALWAYS_INLINE vector take_bits(const char *row, int v, int bits, int from, int to)
{
    const unsigned_vector stored = (unsigned_vector)INTEGERS(row)[v];
    return (vector)((from > to ? stored >> (from - to) : stored << (to - from)) & byte_mask(bits)
                                                                                      << to);
}

/* Four codes, of a list of so many words. */
static ALWAYS_INLINE vector list_word(const char *list, struct code_bits bits, int words, int word,
                                      int v)
{
    const int low_at = word * bits.low;
    const int high_at = words * bits.low + word * bits.high;
    const vector low = take_bits(list + low_at / 8 * PANEL_WORD_BYTES, v, bits.low, low_at % 8, 0);
    if (!bits.high)
        return low;
    return low |
           take_bits(list + high_at / 8 * PANEL_WORD_BYTES, v, bits.high, high_at % 8, bits.low);
}

/* Four levels of a block, each plus the scheme's offset and less `bias`. */
static ALWAYS_INLINE vector block_word(const struct scheme *scheme, const char *list, int word,
                                       int v, int bias)
{
    const vector codes = list_word(list, scheme->bits, BLOCK_WORDS, word, v);
    if (!scheme->table)
        return APPLY(sub_epi8, codes, SIMD(set1_epi8)((char)bias));
    const vector table = repeat_sixteen(_mm_loadu_si128((const __m128i_u *)scheme->table));
    return APPLY(shuffle_epi8,
                 APPLY(add_epi8, table, SIMD(set1_epi8)((char)(scheme->offset - bias))), codes);
}

/* Two bytes of each word, as a pair of 16 bits. `second` may be -1, for a zero. */
static ALWAYS_INLINE vector pick_bytes(vector words, int first, int second)
{
    const vector lanes = repeat_sixteen(_mm_setr_epi32(0, 0x40004, 0x80008, 0xC000C));
    const uint32_t choice = 0x80008000 | first | (second < 0 ? 0x80 : second) << 16;
    return APPLY(shuffle_epi8, words, lanes | (int32_t)choice);
}

/* The first row at `scales`, or the second. */
static ALWAYS_INLINE floats stored_scales(const struct scheme *scheme, const char *scales, int row,
                                          int64_t v)
{
    if (!scheme->has_exponents)
        return SIMD(cvtph_ps)(LOAD_HALF_VECTOR(scales + 2 * (row * NR + v * LANES)));
    const vector e = (vector)SIMD(cvtepu8_epi32)(LOAD_QUARTER_VECTOR(scales + v * LANES));
    return (floats)APPLY(max_epi32, shift_left(e - 1, 23), (e + 1) << 21);
}

/* Without VNNI, a sub-scale multiplies a pair of 16-bit sums. */
static ALWAYS_INLINE vector sub_scale(const struct scheme *scheme, vector word, int byte)
{
    if (HAS_VNNI || !scheme_is_summed_whole(scheme))
        return pick_bytes(word, byte, -1) - scheme->sub_offset;
    return APPLY(sub_epi16, pick_bytes(word, byte, byte),
                 SIMD(set1_epi16)((short)scheme->sub_offset));
}

static ALWAYS_INLINE void unpack_subs(struct window_scales *restrict out,
                                      const struct scheme *scheme, const char *window, int v)
{
    const char *list = window + scheme_place(scheme, 0).subs;
    const int words = scheme_sub_words(scheme);
    const floats scale = FLOATS(&out->scale)[v] = stored_scales(scheme, window, 0, v);
    UNROLLED
    for (int group = 0; group < scheme_groups(scheme); group++) {
        const vector sub =
            sub_scale(scheme, list_word(list, scheme->sub_bits, words, group / 4, v), group % 4);
        stored_vector *row = INTEGERS(out->scales + group);
        row[v] = scheme_is_summed_whole(scheme) ? sub : (vector)(scale * to_floats(sub));
    }
    if (!scheme->has_minima)
        return;
    FLOATS(&out->minimum)[v] = stored_scales(scheme, window, 1, v);
    UNROLLED
    for (int pair = 0; pair < scheme_groups(scheme) / 2; pair++) {
        const vector word = list_word(list, scheme->sub_bits, words, (words + pair) / 2, v);
        INTEGERS(out->minima + pair)[v] = pick_bytes(word, pair % 2 * 2, pair % 2 * 2 + 1);
    }
}

static ALWAYS_INLINE void unpack_scales(struct window_scales *restrict out,
                                        const struct scheme *scheme, const char *window,
                                        struct span blocks)
{
    if (scheme->group) {
#pragma GCC unroll 1
        for (int v = 0; v < PANEL_VECTORS; v++)
            unpack_subs(out, scheme, window, v);
        return;
    }
    for (int64_t block = blocks.first; block < span_end(blocks); block++) {
        const char *scales = window + scheme_place(scheme, block).scales;
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++) {
            FLOATS(out->scales + block)[v] = stored_scales(scheme, scales, 0, v);
            if (scheme->has_minima)
                FLOATS(out->minima + block)[v] = stored_scales(scheme, scales, 1, v);
        }
    }
}

static ALWAYS_INLINE void unpack_words(struct unpacked *restrict out, const struct scheme *scheme,
                                       const char *restrict window, struct span blocks)
{
    const int bias = out->bias;
    const int gap = out->gap;
    for (int64_t block = blocks.first; block < span_end(blocks); block++) {
        const char *list = window + scheme_place(scheme, block).codes;
        union across *words = out->words + unpacked_block(block, gap);
#pragma GCC unroll 1
        for (int v = 0; v < PANEL_VECTORS; v++) {
            UNROLLED
            for (int word = 0; word < BLOCK_WORDS; word++)
                INTEGERS(words + word)[v] = block_word(scheme, list, word, v, bias);
        }
    }
}

#endif
