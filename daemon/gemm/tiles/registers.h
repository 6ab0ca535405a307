/* What every vector kernel has, for its `lane`, MR, PLANES and CALL_PANELS. Every loop over rows or
 * vectors has constant bounds once inlined, and unrolls into registers.
 *
 * A tile is done in *subtiles*, each with as many accumulators as the registers hold: a tall one is
 * two vectors wide, and a wide one has four vectors and half the rows. */
#ifndef GEMM_TILES_REGISTERS_H
#define GEMM_TILES_REGISTERS_H

#include "daemon/gemm/tiles/prefetcher.h"
#include "daemon/gemm/tiles/simd.h"

#define UNROLLED _Pragma("GCC unroll 16")

#define VECTOR_BYTES ((int64_t)sizeof(vector))
#define PANEL_VECTORS ((int)(PANEL_WORD_BYTES / VECTOR_BYTES))
#define TALL_VECTORS 2
#define WIDE_VECTORS 4
#define QUARTER_WORDS (CHUNK_WORDS / QUARTERS)

/* A block's first panel finds A in L3 or in memory. Packed A is prefetched this far ahead, which is
 * over 1,000 cycles in a full tile. */
#define CHUNKS_AHEAD 6

static ALWAYS_INLINE vector load(const char *address)
{
    vector value;
    memcpy(&value, address, sizeof value);
    return value;
}

static ALWAYS_INLINE vector broadcast(const char *address)
{
    lane word;
    memcpy(&word, address, sizeof word);
    return word - (vector){0}; /* x - 0 is x even for -0, so it compiles to the broadcast alone */
}

static ALWAYS_INLINE void store(char *address, vector value)
{
    memcpy(address, &value, sizeof value);
}

static ALWAYS_INLINE void clear(vector acc[][WIDE_VECTORS], const int rows, const int vectors)
{
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            acc[row][v] = (vector){0};
    }
}

/* One subtile over the whole slice, for `vectors` vectors that start `offset` bytes across the
 * accumulators. It advances the prefetcher by each chunk. */
static ALWAYS_INLINE void multiply_subtile(const struct kernel_call *call, const struct tile *tile,
                                           struct prefetcher *prefetcher, int64_t offset, int rows,
                                           int vectors);

/* Besides its accumulators, a wide subtile needs registers for the weight, for A and for unpacking.
 */
#define WIDE_ROWS (VECTOR_BYTES == 64 ? MR / 2 : (MR - 1) / 2)

/* A switch turns the row count into a constant, and a copy of the subtile is compiled for each. */
#define EACH_ROW_COUNT(CASE)                                                                       \
    CASE(1)                                                                                        \
    CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)

#define SUBTILE_OF(count)                                                                          \
    case count:                                                                                    \
        if ((count) <= WIDE_ROWS && wide)                                                          \
            multiply_subtile(call, tile, prefetcher, offset, count, WIDE_VECTORS);                 \
        else if ((count) <= MR && ((count) > WIDE_ROWS || PANEL_VECTORS < WIDE_VECTORS))           \
            multiply_subtile(call, tile, prefetcher, offset, count, TALL_VECTORS);                 \
        break;

static ALWAYS_INLINE void choose_subtile(const struct kernel_call *call, const struct tile *tile,
                                         struct prefetcher *prefetcher, int64_t offset, bool wide)
{
    wide = wide && CALL_PANELS * PANEL_VECTORS >= WIDE_VECTORS;
    switch (tile->rows) {
        EACH_ROW_COUNT(SUBTILE_OF)
    }
}

static ALWAYS_INLINE struct tile rows_of(struct tile tile, int64_t first, int64_t rows)
{
    tile.first_row += first;
    tile.rows = rows;
    tile.a += first * tile.a_row_bytes;
    tile.earlier += first * tile.earlier_row_bytes;
    tile.out += first * tile.out_row_bytes;
    return tile;
}

/* Two wide subtiles load less than two tall ones, unless each would have too few rows to share the
 * cost of streaming, or of unpacking, twice as much of the weight. */
static ALWAYS_INLINE bool is_better_halved(int64_t rows)
{
    return CALL_PANELS > 1 && PLANES == 1 && rows >= 2 * (WIDE_ROWS - 1);
}

/* What the including file needs of a call, besides what every kernel does. */
static ALWAYS_INLINE void assert_suits(const struct kernel_call *call);

static void multiply_tiles(const struct kernel_call *call)
{
    assert_call(call, MR, CALL_PANELS);
    assert_suits(call);

    const int64_t width = call->panels * PANEL_WORD_BYTES;
    const bool can_be_wide = width == WIDE_VECTORS * VECTOR_BYTES;
    const int64_t subtiles = call_tiles(call) * (can_be_wide && call->mr > WIDE_ROWS ? 2 : 1);
    struct prefetcher prefetcher = prefetcher_start(&call->upcoming, subtiles * call->chunks);
    for (int64_t row = 0; row < call->rows; row += call->mr) {
        const struct tile tile = tile_at(call, row, PLANES);
        const int64_t rows =
            can_be_wide && is_better_halved(tile.rows) ? divide_up(tile.rows, 2) : tile.rows;
        const bool wide = can_be_wide && rows <= WIDE_ROWS;
        const int64_t subtile_bytes = wide ? width : TALL_VECTORS * VECTOR_BYTES;
        for (int64_t first = 0; first < tile.rows; first += rows) {
            const struct tile part = rows_of(tile, first, smaller(rows, tile.rows - first));
            for (int64_t offset = 0; offset < width; offset += subtile_bytes)
                choose_subtile(call, &part, &prefetcher, offset, wide);
        }
    }
}

/* The fields of struct kernel that follow from this file. */
#define REGISTER_TILE_FIELDS                                                                       \
    .multiply = multiply_tiles, .mr = MR, .row_unit = 1, .call_panels = CALL_PANELS,               \
    .planes = PLANES

#endif
