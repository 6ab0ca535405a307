/* Decodes a parcel's groups in registers of VECTOR_BYTES. A lane holds two values, and nothing
 * carries from one into the other. A *stripe* is the same vector of each of a group's four lines.
 */
#ifndef GEMM_FORMATS_BF16_DECODE_H
#define GEMM_FORMATS_BF16_DECODE_H

#include "daemon/gemm/formats/bf16/parcel.h"
#include "daemon/gemm/tiles/prefetcher.h"

#define BOTH(bits) ((bits)*0x00010001u)
#define LINE_STRIPES (LINE_BYTES / VECTOR_BYTES)
#define QUARTER_GROUPS (PANEL_CHUNK_BYTES / PARCEL_GROUP_BYTES / QUARTERS)

typedef uint32_t pairs __attribute__((vector_size(VECTOR_BYTES), may_alias));

/* Exceptions come out wrong. `codes` is the stripe's place in the first of the three lines. */
static ALWAYS_INLINE void decode_stripe(pairs *lines, const int64_t stride, const pairs *codes,
                                        uint32_t base)
{
    const pairs first = codes[0];
    const pairs second = codes[LINE_STRIPES];
    const pairs third = codes[2 * LINE_STRIPES];
    const pairs carried = (first >> 11 & BOTH(0x000F)) | (second >> 7 & BOTH(0x00F0)) |
                          (third >> 3 & BOTH(0x0700)) | (third << 1 & BOTH(0x8000));
    lines[0] = (first & BOTH(PARCEL_CODE_MASK)) + BOTH(base);
    lines[stride] = (second & BOTH(PARCEL_CODE_MASK)) + BOTH(base);
    lines[2 * stride] = (third & BOTH(PARCEL_CODE_MASK)) + BOTH(base);
    lines[3 * stride] = carried + BOTH(base);
}

#endif
