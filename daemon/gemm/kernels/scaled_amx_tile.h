/* The scaled AMX kernel, for the BITS of the including file: 32 x 32 as in amx_tile.h, but after
 * each step the products leave their tiles to be scaled by vector code, during the next step.
 *
 * A tile multiplies a whole chunk of bytes. So a segment of s4 is first widened into L1, once for
 * all the rows. And where a step is only a beat, a chunk is laid out there as
 *
 *     first beat | zeroes | second beat
 *
 * in which the first two parts and the last two are each a tile that ignores half of A. */
#ifndef GEMM_KERNELS_SCALED_AMX_TILE_H
#define GEMM_KERNELS_SCALED_AMX_TILE_H

#define W_OFFSET (BITS == 4 ? NIBBLE_OFFSET : 0)

#include "daemon/gemm/kernels/amx.h"
#include "daemon/gemm/kernels/scaled.h"

#include <stdalign.h>

#define WIDE_BEAT_BYTES (BEAT_WORDS * PANEL_WORD_BYTES)
#define MULTIPLY(sums, a, w) TILE_MULTIPLY("tdpbssd", sums, a, w)

/* A segment of the panel, as the tiles read it. */
struct segment {
    const char *w;
    int64_t chunk_bytes;
    int64_t beats_per_multiply;
};

static ALWAYS_INLINE void widen_beat(uint32_t *restrict to, const uint32_t *restrict from)
{
    if (BITS == 8)
        memcpy(to, from, BEAT_BYTES);
    for (int pair = 0; BITS == 4 && pair < BEAT_WORDS / 2; pair++) {
        for (int i = 0; i < PANEL_COLUMNS; i++) {
            to[i] = from[i] & LOW_NIBBLES;
            to[PANEL_COLUMNS + i] = from[i] >> 4 & LOW_NIBBLES;
        }
        from += PANEL_COLUMNS;
        to += 2 * PANEL_COLUMNS;
    }
}

static ALWAYS_INLINE struct segment prepare_segment(const struct kernel_call *call, char *room)
{
    bool by_beats = call->steps.words == BEAT_WORDS;
    if (BITS == 8 && !by_beats)
        return (struct segment){call->w, PANEL_CHUNK_BYTES, 2};
    char *to = room;
    for (int64_t beat = 0; beat < 2 * call->chunks; beat++, to += WIDE_BEAT_BYTES) {
        if (by_beats && beat % 2 == 1)
            to = (char *)memset(to, 0, WIDE_BEAT_BYTES) + WIDE_BEAT_BYTES;
        widen_beat((uint32_t *)to, (const uint32_t *)(call->w + beat * BEAT_BYTES));
    }
    return (struct segment){room, (by_beats ? 3 : 2) * WIDE_BEAT_BYTES, by_beats ? 1 : 2};
}

static ALWAYS_INLINE void multiply_chunk(const char *a, const char *w, bool lower_half)
{
    TILE_STREAM(A0, a, CHUNK_BYTES);
    TILE_LOAD(W0, w, PANEL_WORD_BYTES);
    MULTIPLY(SUMS0, A0, W0);
    TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
    MULTIPLY(SUMS1, A0, W1);
    if (lower_half) {
        TILE_STREAM(A1, a + TILE_HEIGHT * CHUNK_BYTES, CHUNK_BYTES);
        MULTIPLY(SUMS2, A1, W0);
        MULTIPLY(SUMS3, A1, W1);
    }
}

static ALWAYS_INLINE void clear_products(bool lower_half)
{
    TILE_ZERO(SUMS0);
    TILE_ZERO(SUMS1);
    if (lower_half) {
        TILE_ZERO(SUMS2);
        TILE_ZERO(SUMS3);
    }
}

static ALWAYS_INLINE void store_products(int32_t products[][PANEL_COLUMNS], bool lower_half)
{
    TILE_STORE(SUMS0, &products[0][0], PANEL_WORD_BYTES);
    TILE_STORE(SUMS1, &products[0][PANEL_COLUMNS / 2], PANEL_WORD_BYTES);
    if (lower_half) {
        TILE_STORE(SUMS2, &products[TILE_HEIGHT][0], PANEL_WORD_BYTES);
        TILE_STORE(SUMS3, &products[TILE_HEIGHT][PANEL_COLUMNS / 2], PANEL_WORD_BYTES);
    }
}

static ALWAYS_INLINE void multiply_tile(const struct kernel_call *call, struct segment segment,
                                        int64_t first_row, struct fetcher *fetcher)
{
    const int64_t rows = smaller(call->tile_rows, call->rows - first_row);
    const int64_t beats = 2 * call->chunks;
    const char *a = call->a + first_row * call->chunks * CHUNK_BYTES;
    alignas(LINE_BYTES) int32_t products[TILE_ROWS][PANEL_COLUMNS];

    int64_t step = 0;
    for (int64_t beat = 0; beat < beats; step++) {
        clear_products(rows > TILE_HEIGHT);
        for (int64_t end = smaller(beat + call->steps.words / BEAT_WORDS, beats); beat < end;
             beat += segment.beats_per_multiply) {
            multiply_chunk(a + beat / 2 * rows * CHUNK_BYTES,
                           segment.w + beat / 2 * segment.chunk_bytes + beat % 2 * WIDE_BEAT_BYTES,
                           rows > TILE_HEIGHT);
            fetcher_do_round(fetcher, FETCH_TO_L2);
        }
        if (step > 0)
            add_step(call, step - 1, first_row, rows, products[0]);
        store_products(products, rows > TILE_HEIGHT);
    }
    add_step(call, step - 1, first_row, rows, products[0]);
}

static ALWAYS_INLINE void multiply_segment(const struct kernel_call *call)
{
    alignas(LINE_BYTES) char room[KERNEL_MAX_SEGMENT_CHUNKS * 3 * WIDE_BEAT_BYTES];
    struct segment segment = prepare_segment(call, room);
    begin_sums(call, 0, call->rows);
    int64_t multiplies = 2 * call->chunks / segment.beats_per_multiply;
    struct fetcher fetcher = fetcher_start(&call->upcoming, call_tiles(call) * multiplies);
    for (int64_t row = 0; row < call->rows; row += call->tile_rows)
        multiply_tile(call, segment, row, &fetcher);
}

__attribute__((target("avx512f"))) static void multiply_with_avx512(const struct kernel_call *call)
{
    multiply_segment(call);
}

/* A hypervisor or an emulator may offer AMX alone. */
static void scaled_amx_multiply(const struct kernel_call *call)
{
    tiles_configure();
    if (__builtin_cpu_supports("avx512f"))
        multiply_with_avx512(call);
    else
        multiply_segment(call);
}

__attribute__((target("avx512f"))) static void
add_outlier_with_avx512(const struct outlier_call *call)
{
    add_outlier(call);
}

static void scaled_amx_add_outlier(const struct outlier_call *call)
{
    if (__builtin_cpu_supports("avx512f"))
        add_outlier_with_avx512(call);
    else
        add_outlier(call);
}

/* A segment of 8 chunks takes at most 24 KiB of L1. Scaling about doubles a row's cycles. */
#define SCALED_AMX_TILE_FIELDS                                                                     \
    SCALED_FIELDS, .add_outlier = scaled_amx_add_outlier, .multiply = scaled_amx_multiply,         \
                   .isa = ISA_AMX, .features = CPU_AMX, .tile_rows = TILE_ROWS,                    \
                   .row_unit = TILE_HEIGHT, .call_panels = 1, .segment_chunks = 8, .planes = 1,    \
                   .row_cycles = 4

#endif
