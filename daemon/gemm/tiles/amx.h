/* The AMX kernel, for whichever TILE_INSTRUCTION the including file defines. A chunk of 16 rows of
 * A is one tile, and a chunk of a panel is two, side by side. The eight tiles are spent so:
 *
 *     32 x 32                  16 x 64, for at most 16 rows
 *          W0    W1                 W0    W1    W0    W1
 *     A0  ACC0  ACC1           A0  ACC0  ACC1  ACC2  ACC3
 *     A1  ACC2  ACC3
 *
 * Accumulators stay in their tiles for the whole slice, and start from the earlier slices' totals,
 * so any kc gives the same bits. Whichever operand is reused stays in L1, while the other streams
 * past it. The core overlaps a tile's stores with the next one's loads by itself: interleaving
 * them by hand gains 3% at most. */
#ifndef GEMM_TILES_AMX_H
#define GEMM_TILES_AMX_H

#include "daemon/gemm/tiles/amx_registers.h"

#define MULTIPLY(acc, a, w) TILE_MULTIPLY(TILE_INSTRUCTION, acc, a, w)

/* A tile store waits for each line in turn, so C's are asked for during the first multiplies. */
#define C_ROWS_PER_CHUNK 4

/* Returns the first row that is left. */
static ALWAYS_INLINE int64_t prefetch_c(const struct tile *tile, const char *out, int64_t row)
{
    for (int64_t end = smaller(row + C_ROWS_PER_CHUNK, tile->rows); row < end; row++) {
        prefetch_to_write(out + row * tile->out_row_bytes);
        prefetch_to_write(out + row * tile->out_row_bytes + TILE_ROW_BYTES);
    }
    return row;
}

/* One tile of rows against one panel. Each load comes just before its first use, so that it
 * overlaps the multiply before it. With `w_is_loaded`, K is one chunk, which W0 and W1 hold. */
static ALWAYS_INLINE void multiply_32x32(const struct kernel_call *call, const struct tile *tile,
                                         struct trickles *trickles, int64_t panel,
                                         const bool lower_half, const bool w_is_loaded)
{
    const char *earlier = tile->earlier + panel * PANEL_WORD_BYTES;
    const int64_t stride = tile->earlier_row_bytes;
    BEGIN_ACC(ACC0, ACC1, earlier, stride, call->accumulate);
    if (lower_half)
        BEGIN_ACC(ACC2, ACC3, earlier + TILE_HEIGHT * stride, stride, call->accumulate);

    char *out = tile->out + panel * PANEL_WORD_BYTES;
    int64_t c_row = call->c && !w_is_loaded ? 0 : tile->rows;
    const char *a = tile->a;
    const char *w = call->w + panel * call->panel_stride_bytes;
    for (int64_t chunk = call->chunks; chunk > 0; chunk--) {
        TILE_STREAM(A0, a, tile->a_row_bytes);
        if (!w_is_loaded)
            TILE_LOAD(W0, w, PANEL_WORD_BYTES);
        MULTIPLY(ACC0, A0, W0);
        trickle_step(&trickles->w);
        if (!w_is_loaded)
            TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
        MULTIPLY(ACC1, A0, W1);
        if (lower_half) {
            TILE_STREAM(A1, a + TILE_HEIGHT * tile->a_row_bytes, tile->a_row_bytes);
            MULTIPLY(ACC2, A1, W0);
            MULTIPLY(ACC3, A1, W1);
        }
        c_row = prefetch_c(tile, out, c_row);
        trickle_step(&trickles->a);
        a += tile->a_chunk_bytes;
        w += PANEL_CHUNK_BYTES;
    }

    STORE_ACC(ACC0, ACC1, out, tile->out_row_bytes);
    if (lower_half)
        STORE_ACC(ACC2, ACC3, out + TILE_HEIGHT * tile->out_row_bytes, tile->out_row_bytes);
}

static ALWAYS_INLINE void multiply_panel(const struct kernel_call *call, struct trickles *trickles,
                                         int64_t panel, const bool w_stays_loaded)
{
    if (w_stays_loaded) {
        const char *w = call->w + panel * call->panel_stride_bytes;
        TILE_LOAD(W0, w, PANEL_WORD_BYTES);
        TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
    }
    for (int64_t row = 0; row < call->rows; row += call->mr) {
        const struct tile tile = tile_at(call, row, 1);
        if (tile.rows > TILE_HEIGHT)
            multiply_32x32(call, &tile, trickles, panel, true, w_stays_loaded);
        else
            multiply_32x32(call, &tile, trickles, panel, false, w_stays_loaded);
    }
}

/* Here it is A that is reused, by every panel of the block, and the weight that streams. */
static ALWAYS_INLINE void multiply_16x64(const struct kernel_call *call)
{
    const struct tile tile = tile_at(call, 0, 1);
    const int64_t second = call->panel_stride_bytes;
    struct trickle trickle = trickle_start(&call->upcoming, 2 * call->chunks);
    BEGIN_ACC(ACC0, ACC1, tile.earlier, tile.earlier_row_bytes, call->accumulate);
    BEGIN_ACC(ACC2, ACC3, tile.earlier + PANEL_WORD_BYTES, tile.earlier_row_bytes,
              call->accumulate);
    for (int64_t chunk = 0; chunk < call->chunks; chunk++) {
        const char *w = call->w + chunk * PANEL_CHUNK_BYTES;
        TILE_LOAD(A0, tile.a + chunk * tile.a_chunk_bytes, tile.a_row_bytes);
        TILE_STREAM(W0, w, PANEL_WORD_BYTES);
        MULTIPLY(ACC0, A0, W0);
        TILE_STREAM(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
        MULTIPLY(ACC1, A0, W1);
        trickle_step(&trickle);
        TILE_STREAM(W0, w + second, PANEL_WORD_BYTES);
        MULTIPLY(ACC2, A0, W0);
        TILE_STREAM(W1, w + second + TILE_ROW_BYTES, PANEL_WORD_BYTES);
        MULTIPLY(ACC3, A0, W1);
        trickle_step(&trickle);
    }
    STORE_ACC(ACC0, ACC1, tile.out, tile.out_row_bytes);
    STORE_ACC(ACC2, ACC3, tile.out + PANEL_WORD_BYTES, tile.out_row_bytes);
}

static void amx_tile_multiply(const struct kernel_call *call)
{
    assert_call(call, MR, KERNEL_MAX_PANELS);
    assert(call->mr % TILE_HEIGHT == 0 || call->rows <= call->mr);
    assert(!call_has_strides(call) || call->rows % TILE_HEIGHT == 0); /* no spare rows there */

    tiles_configure();
    if (call->rows <= TILE_HEIGHT && call->panels == 2) {
        multiply_16x64(call);
        return;
    }
    struct trickles trickles = trickles_start(call, call->panels * call_tiles(call) * call->chunks);
    for (int64_t panel = 0; panel < call->panels; panel++) {
        if (call->chunks == 1)
            multiply_panel(call, &trickles, panel, true);
        else
            multiply_panel(call, &trickles, panel, false);
    }
}

/* The fields of struct kernel that follow from this file. A multiply takes 16 cycles, and four of
 * them cover 32 rows. A slice of 16 chunks is 32 KiB of a panel, which fits any AMX core's L1. */
#define AMX_TILE_FIELDS                                                                            \
    .multiply = amx_tile_multiply, .isa = ISA_AMX, .features = CPU_AMX, .mr = MR,                  \
    .row_unit = TILE_HEIGHT, .call_panels = 2, .kc = 16, .any_kc = true, .takes_strides = true,    \
    .planes = 1, .row_cycles = 2

#endif
