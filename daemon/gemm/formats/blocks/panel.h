/* How the block types are stored: with ggml's own numbers, at its widths, but set side by side for
 * the columns of a panel.
 *
 * A panel is a sequence of *units*, of two blocks or of 256 elements. A unit has, in this order,
 *
 *     [block, if plain][scale, minimum][column]   f16, or a byte for a power of two
 *     the sub-scales, and then the sub-minima     one list of codes
 *     [block]                                     a list of 32 codes
 *
 * A *list* is stored as [row][column] of 32 bits: the low bits of its codes, and then any high
 * ones. Code i is in byte i % 4, and successive words fill the bytes from the bottom. So a shift
 * and a mask give a vector of words, ready to be multiplied. */
#ifndef GEMM_FORMATS_BLOCKS_PANEL_H
#define GEMM_FORMATS_BLOCKS_PANEL_H

#include "daemon/gemm/packed_weight.h"
#include "proto/blocks.h"

#define BLOCK_WORDS 8

#define EACH_SCHEME(ROW)                                                                           \
    ROW(q4_0, AMXGEMM_Q4_0)                                                                        \
    ROW(q4_1, AMXGEMM_Q4_1)                                                                        \
    ROW(q5_0, AMXGEMM_Q5_0)                                                                        \
    ROW(q5_1, AMXGEMM_Q5_1)                                                                        \
    ROW(q8_0, AMXGEMM_Q8_0)                                                                        \
    ROW(q2_k, AMXGEMM_Q2_K)                                                                        \
    ROW(q3_k, AMXGEMM_Q3_K)                                                                        \
    ROW(q4_k, AMXGEMM_Q4_K)                                                                        \
    ROW(q5_k, AMXGEMM_Q5_K)                                                                        \
    ROW(q6_k, AMXGEMM_Q6_K)                                                                        \
    ROW(iq4_nl, AMXGEMM_IQ4_NL)                                                                    \
    ROW(iq4_xs, AMXGEMM_IQ4_XS)                                                                    \
    ROW(mxfp4, AMXGEMM_MXFP4)

/* ---- Lists ---- */

static ALWAYS_INLINE int64_t list_bytes(struct code_bits bits, int64_t words)
{
    return words * (bits.low + bits.high) / 8 * PANEL_WORD_BYTES;
}

/* So many low bits of each byte. */
static ALWAYS_INLINE uint32_t byte_mask(int bits)
{
    return ((1u << bits) - 1) * 0x01010101u;
}

/* One code of one column, of a list of so many words. */
static ALWAYS_INLINE int32_t list_code(const char *list, struct code_bits bits, int64_t words,
                                       int64_t index, int64_t column)
{
    const uint32_t *rows = (const uint32_t *)list + column;
    const int64_t low_at = index / 4 * bits.low;
    const int64_t high_at = bits.high ? words * bits.low + index / 4 * bits.high : 0;
    uint32_t low = rows[low_at / 8 * NR] >> (uint32_t)(index % 4 * 8 + low_at % 8);
    uint32_t high = rows[high_at / 8 * NR] >> (uint32_t)(index % 4 * 8 + high_at % 8);
    return (int32_t)((low & ((1u << bits.low) - 1)) | (high & ((1u << bits.high) - 1)) << bits.low);
}

/* ---- Units ---- */

static ALWAYS_INLINE int scheme_sub_words(const struct scheme *scheme)
{
    return scheme_groups(scheme) / 4 * (1 + scheme->has_minima);
}

/* Of a panel's scales and minima, for one block or for 256 elements. */
static ALWAYS_INLINE int64_t scheme_scale_bytes(const struct scheme *scheme)
{
    return scheme->has_exponents ? NR : NR * 2 * (1 + scheme->has_minima);
}

static ALWAYS_INLINE int64_t scheme_header_bytes(const struct scheme *scheme)
{
    return scheme->group
               ? scheme_scale_bytes(scheme) + list_bytes(scheme->sub_bits, scheme_sub_words(scheme))
               : 2 * scheme_scale_bytes(scheme);
}

/* Where the parts of a block are, in bytes from the start of the panel or of any unit before. */
struct block_place {
    int64_t scales, subs, codes;
};

static ALWAYS_INLINE struct block_place scheme_place(const struct scheme *scheme, int64_t block)
{
    const int64_t within = block & (scheme->group ? SUPER_BLOCKS - 1 : 1);
    const int64_t header_bytes = scheme_header_bytes(scheme);
    const int64_t codes_bytes = list_bytes(scheme->bits, BLOCK_WORDS);
    const int64_t unit =
        (block >> (scheme->group ? 3 : 1)) * header_bytes + (block - within) * codes_bytes;
    return (struct block_place){
        .scales = unit + (scheme->group ? 0 : within * scheme_scale_bytes(scheme)),
        .subs = unit + scheme_scale_bytes(scheme),
        .codes = unit + header_bytes + within * codes_bytes,
    };
}

/* ---- Values ---- */

/* Each takes a panel, or a unit of one, and counts elements from there. */

static ALWAYS_INLINE int32_t scheme_level(const struct scheme *scheme, const char *panel,
                                          int64_t element, int64_t column)
{
    const char *list = panel + scheme_place(scheme, element / BLOCK_ELEMENTS).codes;
    return scheme_level_of(
        scheme, list_code(list, scheme->bits, BLOCK_WORDS, element % BLOCK_ELEMENTS, column));
}

static ALWAYS_INLINE struct scale_fields
scheme_fields(const struct scheme *scheme, const char *panel, int64_t element, int64_t column)
{
    const struct block_place place = scheme_place(scheme, element / BLOCK_ELEMENTS);
    if (scheme->has_exponents)
        return (struct scale_fields){.scale = f32_from_exponent(panel[place.scales + column])};
    const uint16_t *halves = (const uint16_t *)(panel + place.scales) + column;
    struct scale_fields fields = {.scale = f32_from_f16(halves[0]),
                                  .minimum = scheme->has_minima ? f32_from_f16(halves[NR]) : 0};
    if (!scheme->group)
        return fields;
    const char *subs = panel + place.subs;
    const int words = scheme_sub_words(scheme);
    const int64_t group = element % SUPER_ELEMENTS * scheme_groups(scheme) / SUPER_ELEMENTS;
    fields.sub_scale = list_code(subs, scheme->sub_bits, words, group, column) - scheme->sub_offset;
    if (scheme->has_minima)
        fields.sub_minimum =
            list_code(subs, scheme->sub_bits, words, scheme_groups(scheme) + group, column);
    return fields;
}

/* The formats' `pack`, from ggml's blocks. */
void blocks_pack(const struct portion *portion);

#endif
