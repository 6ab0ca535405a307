/* The register tile of vector.h for a compressed bf16 panel, which it decodes as it goes. A
 * group is two words of K, and a subtile takes one stripe of each. It sums as the plain tile does.
 */
#ifndef GEMM_FORMATS_BF16_PARCEL_TILE_H
#define GEMM_FORMATS_BF16_PARCEL_TILE_H

#include "daemon/gemm/tiles/vector.h"

#include "daemon/gemm/formats/bf16/decode.h"

#define GROUP_WORDS (PARCEL_GROUP_BYTES / PANEL_WORD_BYTES)

/* The exceptions that a subtile has yet to meet. */
struct exceptions {
    const struct parcel_exception *next, *end;
    const char *codes; /* of the parcel */
    const char *group; /* the codes that the next is among */
};

static ALWAYS_INLINE void find_exception(struct exceptions *exceptions)
{
    exceptions->group = exceptions->next == exceptions->end
                            ? NULL
                            : exceptions->codes + exceptions->next->index / PARCEL_GROUP_VALUES *
                                                      PARCEL_CODED_BYTES;
}

static ALWAYS_INLINE void mend_stripe(pairs lines[4], struct exceptions *exceptions, int64_t stripe)
{
    pairs group[4][LINE_STRIPES];
    for (int line = 0; line < 4; line++)
        group[line][stripe] = lines[line];
    for (const char *here = exceptions->group; exceptions->group == here;
         find_exception(exceptions)) {
        const struct parcel_exception *exception = exceptions->next++;
        memcpy((char *)group + exception->index % PARCEL_GROUP_VALUES * sizeof exception->value,
               &exception->value, sizeof exception->value);
    }
    for (int line = 0; line < 4; line++)
        lines[line] = group[line][stripe];
}

static ALWAYS_INLINE void multiply_stripe(const struct kernel_call *call, const struct tile *tile,
                                          struct prefetcher *prefetcher, char *copy, int64_t stripe,
                                          const int rows)
{
    const struct parcel_header *header = (const struct parcel_header *)call->w;
    const uint32_t base = header->base;
    const char *codes = parcel_codes(header);
    struct exceptions exceptions = {header->exceptions, header->exceptions + header->count, codes,
                                    NULL};
    find_exception(&exceptions);

    vector acc[MR][WIDE_VECTORS];
    clear(acc, rows, TALL_VECTORS);
    struct cursor cursor = cursor_on_a(tile, rows);
    const int64_t ahead_bytes = a_ahead_bytes(call, tile);
    for (int64_t chunk = call->chunks; chunk > 0; chunk--) {
#pragma GCC unroll 1
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            prefetch_quarter(prefetcher);
            prefetch_a(&cursor, ahead_bytes + quarter * cursor.a_row_bytes, rows);
#pragma GCC unroll 1
            for (int group = 0; group < QUARTER_GROUPS; group++, codes += PARCEL_CODED_BYTES) {
                pairs lines[4];
                decode_stripe(lines, 1, (const pairs *)codes + stripe, base);
                if (__builtin_expect(codes == exceptions.group, false))
                    mend_stripe(lines, &exceptions, stripe);
                if (copy) {
                    for (int line = 0; line < 4; line++)
                        ((pairs *)copy)[line * LINE_STRIPES + stripe] = lines[line];
                    copy += PARCEL_GROUP_BYTES;
                }
                multiply_columns(acc, &cursor, 0, (vector[]){(vector)lines[0], (vector)lines[1]},
                                 rows, TALL_VECTORS);
                multiply_columns(acc, &cursor, 1, (vector[]){(vector)lines[2], (vector)lines[3]},
                                 rows, TALL_VECTORS);
                advance(&cursor, GROUP_WORDS * WORD_BYTES, 0, rows, 0);
            }
        }
        prefetch_end_chunk(prefetcher);
        advance(&cursor, tile->a_chunk_bytes - CHUNK_BYTES, 0, rows, 0);
    }
    store_accumulators(call, tile, stripe * VECTOR_BYTES, LINE_BYTES, acc, rows, TALL_VECTORS);
}

#define STRIPE_OF(count)                                                                           \
    case count:                                                                                    \
        if ((count) <= MR)                                                                         \
            multiply_stripe(call, &tile, &prefetcher, copy, stripe, count);                        \
        break;

static void multiply_compressed(const struct kernel_call *call, char *copy)
{
    assert_call(call, MR, 1);
    assert_suits(call);
    assert(call->rows <= call->mr && call->chunks <= PARCEL_CHUNKS && is_line_aligned(copy));

    const struct tile tile = tile_at(call, 0, PLANES);
    struct prefetcher prefetcher = prefetcher_start(&call->upcoming, LINE_STRIPES * call->chunks);
    for (int64_t stripe = 0; stripe < LINE_STRIPES; stripe++)
        switch (tile.rows) {
            EACH_ROW_COUNT(STRIPE_OF)
        }
}

#define PARCEL_TILE_FIELDS VECTOR_TILE_FIELDS, .multiply_compressed = multiply_compressed

#endif
