/* The scaled AMX kernel, which needs what scaled.h does: 32 x 32 as in amx.h, but after each step
 * the products leave their tiles to be scaled by vector code, during the next step. Beside the
 * tiles a core does one floating vector operation a cycle, so with steps under 256 the scaling sets
 * the pace.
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

static ALWAYS_INLINE struct slice widen_slice(const struct kernel_call *call, char *room,
                                              struct trickle *trickle)
{
    const bool by_halves = call->steps.words == HALF_WORDS;
    char *to = room;
    for (int64_t half = 0; half < 2 * call->chunks; half++, to += WIDE_HALF_BYTES) {
        if (by_halves && half % 2 == 1)
            to = (char *)memset(to, 0, WIDE_HALF_BYTES) + WIDE_HALF_BYTES;
        widen_half((uint32_t *)to, (const uint32_t *)(call->w + half * HALF_BYTES));
        trickle_step(trickle);
    }
    return (struct slice){room, (by_halves ? 3 : 2) * WIDE_HALF_BYTES};
}

/* ---- Scaling ---- */

/* A step of a tile whose products are in memory, and not yet added to the accumulators. */
struct backlog {
    int64_t rows;
    const int32_t *products;
    char *accumulators;
    const struct step_factors *factors;
    int64_t factors_per_row;
    const float *scales, *zero_points;
};

struct backlog_room {
    alignas(LINE_BYTES) int32_t products[MR][NR];
    float scales[NR], zero_points[NR];
};

static ALWAYS_INLINE struct backlog store_step(const struct kernel_call *call, int64_t step,
                                               struct span rows, struct backlog_room *restrict room)
{
    const struct scale_record *record = take_record(call, step);
    for (int i = 0; i < NR; i++) {
        room->scales[i] = record->scales[i];
        room->zero_points[i] = (float)(record->zero_points[i] + W_OFFSET);
    }
    TILE_STORE(ACC0, &room->products[0][0], PANEL_WORD_BYTES);
    TILE_STORE(ACC1, &room->products[0][NR / 2], PANEL_WORD_BYTES);
    if (rows.count > TILE_HEIGHT) {
        TILE_STORE(ACC2, &room->products[TILE_HEIGHT][0], PANEL_WORD_BYTES);
        TILE_STORE(ACC3, &room->products[TILE_HEIGHT][NR / 2], PANEL_WORD_BYTES);
    }
    return (struct backlog){
        .rows = rows.count,
        .products = room->products[0],
        .accumulators = call->accumulators + rows.first * ACCUMULATOR_ROW_BYTES,
        .factors = factors_of(call, rows.first, step),
        .factors_per_row = call->steps.factors_per_row,
        .scales = room->scales,
        .zero_points = room->zero_points,
    };
}

/* ADD_STEP in one operation less: the correction is exact, so fusing it changes no bit. */
static ALWAYS_INLINE void add_row(float *restrict totals, const struct backlog *backlog)
{
    const struct step_factors factors = *backlog->factors;
    for (int i = 0; i < NR; i++) {
        float sum =
            __builtin_fmaf(-backlog->zero_points[i], factors.sum, (float)backlog->products[i]);
        totals[i] += sum * (backlog->scales[i] * factors.scale);
    }
}

static ALWAYS_INLINE void add_rows(struct backlog *backlog, int64_t count)
{
    for (; count > 0; count--) {
        add_row((float *)backlog->accumulators, backlog);
        backlog->products += NR;
        backlog->accumulators += ACCUMULATOR_ROW_BYTES;
        backlog->factors += backlog->factors_per_row;
    }
}

/* ---- Multiplying ---- */

/* After each multiply it adds a `share` of the backlog's rows. */
static ALWAYS_INLINE void multiply_chunk(const char *a, const char *w, const bool lower_half,
                                         struct backlog *backlog, const int64_t share)
{
    TILE_STREAM(A0, a, CHUNK_BYTES);
    TILE_LOAD(W0, w, PANEL_WORD_BYTES);
    MULTIPLY(ACC0, A0, W0);
    add_rows(backlog, share);
    TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
    MULTIPLY(ACC1, A0, W1);
    add_rows(backlog, share);
    if (!lower_half)
        return;
    TILE_STREAM(A1, a + TILE_HEIGHT * CHUNK_BYTES, CHUNK_BYTES);
    MULTIPLY(ACC2, A1, W0);
    add_rows(backlog, share);
    MULTIPLY(ACC3, A1, W1);
    add_rows(backlog, share);
}

/* A long step of a full tile, after another. The core overlaps vector work with a multiply only if
 * it comes in pieces this small, with little else between them. */
static ALWAYS_INLINE void multiply_overlapped(const char *a, const char *w, struct backlog *backlog,
                                              struct trickles *trickles, const int64_t chunks)
{
#pragma GCC unroll 4
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        multiply_chunk(a + chunk * MR * CHUNK_BYTES, w + chunk * PANEL_CHUNK_BYTES, true, backlog,
                       MR / chunks / 4);
        trickle_step(&trickles->w);
        trickle_step(&trickles->a);
    }
}

/* Multiplies some halves of a tile's A, from zero, and adds the backlog. */
static ALWAYS_INLINE void multiply_step(const char *a, int64_t rows, struct slice slice,
                                        struct span halves, struct backlog backlog,
                                        struct trickles *trickles)
{
    TILE_ZERO(ACC0);
    TILE_ZERO(ACC1);
    TILE_ZERO(ACC2);
    TILE_ZERO(ACC3);
    a += halves.first / 2 * rows * CHUNK_BYTES;
    const char *w = slice.w + halves.first / 2 * slice.chunk_bytes;
    w += halves.first % 2 * WIDE_HALF_BYTES;

    const bool is_steady = rows == MR && backlog.rows == MR;
    if (is_steady && halves.count == 8) {
        multiply_overlapped(a, w, &backlog, trickles, 4);
    } else if (is_steady && halves.count == 4) {
        multiply_overlapped(a, w, &backlog, trickles, 2);
    } else {
        for (int64_t chunk = 0; 2 * chunk < halves.count; chunk++) {
            multiply_chunk(a + chunk * rows * CHUNK_BYTES, w + chunk * PANEL_CHUNK_BYTES,
                           rows > TILE_HEIGHT, &backlog, 0);
            trickle_step(&trickles->w);
            trickle_step(&trickles->a);
        }
        add_rows(&backlog, backlog.rows);
    }
}

static ALWAYS_INLINE void multiply_slice(const struct kernel_call *call)
{
    const int64_t halves = 2 * call->chunks, step_halves = call->steps.words / HALF_WORDS;
    const bool is_widened = W_BITS < 8 || step_halves == 1;
    const int64_t multiplies = call_tiles(call) * (step_halves == 1 ? halves : call->chunks);
    struct trickles trickles = {
        trickle_start(&call->upcoming, multiplies + (is_widened ? halves : 0)),
        trickle_start(&call->upcoming_a, multiplies),
    };
    alignas(LINE_BYTES) char room[MAX_KC * 3 * WIDE_HALF_BYTES];
    const struct slice slice = is_widened ? widen_slice(call, room, &trickles.w)
                                          : (struct slice){call->w, PANEL_CHUNK_BYTES};
    begin_accumulators(call, 0, call->rows);

    struct backlog_room backlog_room;
    struct backlog backlog = {0};
    for (int64_t first_row = 0; first_row < call->rows; first_row += call->mr) {
        const struct span rows = {first_row, smaller(call->mr, call->rows - first_row)};
        const char *a = call->a + first_row * call->chunks * CHUNK_BYTES;
        for (int64_t half = 0, step = 0; half < halves; half += step_halves, step++) {
            multiply_step(a, rows.count, slice,
                          (struct span){half, smaller(step_halves, halves - half)}, backlog,
                          &trickles);
            backlog = store_step(call, step, rows, &backlog_room);
        }
    }
    add_rows(&backlog, backlog.rows);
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

/* The less that is widened at once, the more of that the multiplies hide. */
#define SCALED_AMX_TILE_FIELDS                                                                     \
    .multiply = scaled_amx_multiply, .finish_row = scaled_amx_finish_row, .isa = ISA_AMX,          \
    .features = CPU_AMX, .mr = MR, .row_unit = TILE_HEIGHT, .call_panels = 1,                      \
    .kc = W_BITS < 8 ? 4 : 8, .any_kc = true, .planes = 1, .row_cycles = 2, .step_cycles = 11

#endif
