/* The scaled AMX kernel, which needs what scaled.h does: 32 x 32 as in amx.h, but after each step
 * the products leave their tiles to be scaled by vector code, during the next step.
 *
 * A tile multiplies a whole chunk of bytes. So a slice of narrower levels is first widened into L1,
 * once for all the rows. And where a step is only half a chunk, a chunk is laid out there as
 *
 *     first half | zeroes | second half
 *
 * in which the first two parts and the last two are each a tile that ignores half of A. */
#ifndef GEMM_TILES_SCALED_AMX_H
#define GEMM_TILES_SCALED_AMX_H

#include "daemon/gemm/tiles/amx_registers.h"
#include "daemon/gemm/tiles/scaled.h"

#include <stdalign.h>

#define WIDE_HALF_BYTES (HALF_WORDS * PANEL_WORD_BYTES)
#define MULTIPLY(acc, a, w) TILE_MULTIPLY("tdpbssd", acc, a, w)

/* A slice of the panel, as the tiles read it. */
struct slice {
    const char *w;
    int64_t chunk_bytes;
    int64_t halves_per_multiply;
};

static ALWAYS_INLINE void widen_half(uint32_t *restrict to, const uint32_t *restrict from)
{
    if (W_BITS == 8)
        memcpy(to, from, HALF_BYTES);
    for (int pair = 0; W_BITS == 4 && pair < HALF_WORDS / 2; pair++) {
        for (int i = 0; i < NR; i++) {
            to[i] = UNPACK_LEVELS(from[i], 0);
            to[NR + i] = UNPACK_LEVELS(from[i], 1);
        }
        from += NR;
        to += 2 * NR;
    }
}

static ALWAYS_INLINE struct slice prepare_slice(const struct kernel_call *call, char *room)
{
    bool by_halves = call->steps.words == HALF_WORDS;
    if (W_BITS == 8 && !by_halves)
        return (struct slice){call->w, PANEL_CHUNK_BYTES, 2};
    char *to = room;
    for (int64_t half = 0; half < 2 * call->chunks; half++, to += WIDE_HALF_BYTES) {
        if (by_halves && half % 2 == 1)
            to = (char *)memset(to, 0, WIDE_HALF_BYTES) + WIDE_HALF_BYTES;
        widen_half((uint32_t *)to, (const uint32_t *)(call->w + half * HALF_BYTES));
    }
    return (struct slice){room, (by_halves ? 3 : 2) * WIDE_HALF_BYTES, by_halves ? 1 : 2};
}

static ALWAYS_INLINE void multiply_chunk(const char *a, const char *w, bool lower_half)
{
    TILE_STREAM(A0, a, CHUNK_BYTES);
    TILE_LOAD(W0, w, PANEL_WORD_BYTES);
    MULTIPLY(ACC0, A0, W0);
    TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
    MULTIPLY(ACC1, A0, W1);
    if (lower_half) {
        TILE_STREAM(A1, a + TILE_HEIGHT * CHUNK_BYTES, CHUNK_BYTES);
        MULTIPLY(ACC2, A1, W0);
        MULTIPLY(ACC3, A1, W1);
    }
}

static ALWAYS_INLINE void clear_products(bool lower_half)
{
    TILE_ZERO(ACC0);
    TILE_ZERO(ACC1);
    if (lower_half) {
        TILE_ZERO(ACC2);
        TILE_ZERO(ACC3);
    }
}

static ALWAYS_INLINE void store_products(int32_t products[][NR], bool lower_half)
{
    TILE_STORE(ACC0, &products[0][0], PANEL_WORD_BYTES);
    TILE_STORE(ACC1, &products[0][NR / 2], PANEL_WORD_BYTES);
    if (lower_half) {
        TILE_STORE(ACC2, &products[TILE_HEIGHT][0], PANEL_WORD_BYTES);
        TILE_STORE(ACC3, &products[TILE_HEIGHT][NR / 2], PANEL_WORD_BYTES);
    }
}

static ALWAYS_INLINE void multiply_tile(const struct kernel_call *call, struct slice slice,
                                        int64_t first_row, struct prefetcher *prefetcher)
{
    const int64_t rows = smaller(call->mr, call->rows - first_row);
    const int64_t halves = 2 * call->chunks;
    const char *a = call->a + first_row * call->chunks * CHUNK_BYTES;
    alignas(LINE_BYTES) int32_t products[MR][NR];

    int64_t step = 0;
    for (int64_t half = 0; half < halves; step++) {
        clear_products(rows > TILE_HEIGHT);
        for (int64_t end = smaller(half + call->steps.words / HALF_WORDS, halves); half < end;
             half += slice.halves_per_multiply) {
            multiply_chunk(a + half / 2 * rows * CHUNK_BYTES,
                           slice.w + half / 2 * slice.chunk_bytes + half % 2 * WIDE_HALF_BYTES,
                           rows > TILE_HEIGHT);
            prefetch_chunk_to(prefetcher, PREFETCH_TO_L2);
        }
        if (step > 0)
            add_step(call, step - 1, first_row, rows, products[0]);
        store_products(products, rows > TILE_HEIGHT);
    }
    add_step(call, step - 1, first_row, rows, products[0]);
}

static ALWAYS_INLINE void multiply_slice(const struct kernel_call *call)
{
    alignas(LINE_BYTES) char room[MAX_KC * 3 * WIDE_HALF_BYTES];
    struct slice slice = prepare_slice(call, room);
    begin_accumulators(call, 0, call->rows);
    int64_t multiplies = 2 * call->chunks / slice.halves_per_multiply;
    struct prefetcher prefetcher = prefetcher_start(&call->upcoming, call_tiles(call) * multiplies);
    for (int64_t row = 0; row < call->rows; row += call->mr)
        multiply_tile(call, slice, row, &prefetcher);
}

WITH_WIDEST_VECTORS(multiply_with_vectors, multiply_slice, struct kernel_call)
WITH_WIDEST_VECTORS(scaled_amx_finish_row, add_outliers, struct summed_row)

static void scaled_amx_multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    assert_suits(call);

    tiles_configure();
    multiply_with_vectors(call);
}

/* A slice of 8 chunks takes at most 24 KiB of L1. Scaling is estimated to double a row's cycles. */
#define SCALED_AMX_TILE_FIELDS                                                                     \
    .multiply = scaled_amx_multiply, .finish_row = scaled_amx_finish_row, .isa = ISA_AMX,          \
    .features = CPU_AMX, .mr = MR, .row_unit = TILE_HEIGHT, .call_panels = 1, .kc = 8,             \
    .any_kc = true, .planes = 1, .row_cycles = 4

#endif
