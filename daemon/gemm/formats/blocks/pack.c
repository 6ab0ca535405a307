/* Stores the numbers of ggml's blocks as panel.h says. */
#include "daemon/gemm/formats/blocks/panel.h"

/* Stores so many bits of each code, from bit `at` upwards. Returns the row after them. */
static ALWAYS_INLINE uint32_t *put_rows(uint32_t *row, const uint8_t *codes, int words,
                                        const int bits, int at)
{
    const unaligned_u32 *word = (const unaligned_u32 *)codes;
    for (int i = 0; i < words * bits / 8; i++, row += NR) {
        uint32_t packed = 0;
        for (int shift = 0; shift < 8; shift += bits)
            packed |= (*word++ >> at & byte_mask(bits)) << shift;
        *row = packed;
    }
    return row;
}

static ALWAYS_INLINE uint32_t *put_part(uint32_t *row, const uint8_t *codes, int words, int bits,
                                        int at)
{
    return bits == 8   ? put_rows(row, codes, words, 8, at)
           : bits == 4 ? put_rows(row, codes, words, 4, at)
           : bits == 2 ? put_rows(row, codes, words, 2, at)
           : bits == 1 ? put_rows(row, codes, words, 1, at)
                       : row;
}

static ALWAYS_INLINE void put_list(char *list, struct code_bits bits, int words,
                                   const uint8_t *codes, int64_t column)
{
    uint32_t *high = put_part((uint32_t *)list + column, codes, words, bits.low, 0);
    put_part(high, codes, words, bits.high, bits.low);
}

static void put_scales(char *to, const struct scheme *scheme, const uint8_t *from, int64_t column)
{
    if (scheme->has_exponents)
        to[column] = (char)*from;
    for (int i = 0; !scheme->has_exponents && i <= scheme->has_minima; i++)
        ((uint16_t *)to)[i * NR + column] = ((const unaligned_u16 *)from)[i];
}

void blocks_pack(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    const amxgemm_dtype dtype = weight->format->dtype;
    const struct scheme *scheme = scheme_of(dtype);
    const struct number_block size = number_block(dtype);
    const int64_t blocks = size.elements / BLOCK_ELEMENTS;
    const int64_t codes_bytes = list_bytes(scheme->bits, BLOCK_WORDS);
    char *panel = packed_weight_panel(weight, portion->panel);

    for (int64_t index = 0; index < weight->k / size.elements; index++) {
        const struct block_place place = scheme_place(scheme, index * blocks);
        const uint8_t *from = (const uint8_t *)portion->from + index * size.bytes;
        for (int64_t column = portion->columns.first; column < span_end(portion->columns);
             column++, from += portion->stride_bytes) {
            struct block_parts parts;
            block_take_apart(&parts, dtype, from);
            put_scales(panel + place.scales, scheme, parts.scales, column);
            put_list(panel + place.subs, scheme->sub_bits, scheme_sub_words(scheme), parts.subs,
                     column);
            for (int64_t block = 0; block < blocks; block++)
                put_list(panel + place.codes + block * codes_bytes, scheme->bits, BLOCK_WORDS,
                         parts.codes + block * BLOCK_ELEMENTS, column);
        }
    }
}
