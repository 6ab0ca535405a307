/* Defines the wide method's decode_function named DECODE, after vector.h. */
#include "daemon/gemm/formats/blocks/vector.h"
#include "daemon/gemm/formats/common/wide.h"

_Static_assert(DECODED_ELEMENTS == BLOCK_ELEMENTS, "it decodes a block at a time");

/* A mask of the columns in which a group's four words are not all zeroes. */
static ALWAYS_INLINE vector has_levels(const union across *words, int v)
{
    return (INTEGERS(words)[v] | INTEGERS(words + 1)[v] | INTEGERS(words + 2)[v] |
            INTEGERS(words + 3)[v]) != 0;
}

decode_function DECODE;
void DECODE(const struct packed_weight *weight, int64_t panel, int64_t first,
            float values[restrict DECODED_ELEMENTS][NR])
{
    const struct format *format = weight->format;
    const struct scheme *scheme = scheme_of(format->dtype);
    const uint32_t start = first % SUPER_ELEMENTS;
    struct unpacked w;
    w.bias = scheme->offset;
    w.gap = 0;
    UNPACKERS[format->dtype](&w,
                             packed_weight_panel(weight, panel) +
                                 (first - start) / CHUNK_BYTES * format->panel_chunk_bytes,
                             (struct span){start / BLOCK_ELEMENTS, 1});
    for (uint32_t at = 0; at < BLOCK_ELEMENTS; at += LEAST_GROUP) {
        for (int v = 0; v < PANEL_VECTORS; v++) {
            const union across *words = w.words + (start + at) / WORD_BYTES;
            struct factors factors = factors_at(scheme, &w.scales, v, start + at);
            if (scheme
                    ->has_exponents) /* zeroes have a subnormal scale, which is slow to multiply */
                factors.scale = (floats)((vector)factors.scale & has_levels(words, v));
            UNROLLED
            for (uint32_t i = 0; i < LEAST_GROUP; i++) {
                floats *row = FLOATS(values[at + i]);
                row[v] = value_of(factors, INTEGERS(words + i / WORD_BYTES)[v], i % WORD_BYTES);
            }
        }
    }
}
