/* The block types' AMX kernel, which needs what lanes.h does, and the table named UNPACKERS. It
 * defines `multiply`.
 *
 * Each window is unpacked into L1, and multiplied 16 rows by 16 columns at a time. Tile multiplies
 * make the products of one such *square* while vectors scale those of the square before.
 *
 * For a type that is summed by blocks, each multiply gives one block's products. A tile is a whole
 * chunk deep, so a chunk is unpacked as
 *
 *     first block | zeroes | second block
 *
 * in which the first two parts and the last two are each a tile that ignores half of A.
 *
 * For a type that is summed whole, each level is multiplied by its sub-scale beforehand, and split
 * into two *digits* of a byte. Each digit's products stay in a tile for the whole window. */
#ifndef GEMM_FORMATS_BLOCKS_AMX_H
#define GEMM_FORMATS_BLOCKS_AMX_H

#include "daemon/gemm/formats/blocks/lanes.h"
#include "daemon/gemm/tiles/amx_registers.h"

#define SQUARE_VECTORS (16 / LANES) /* in a row */
#define A_STRIDE_BYTES ((int64_t)sizeof(struct a_window))

struct square {
    int64_t first_row, rows; /* no rows if there is no such square */
    int64_t half;            /* of the panel */
};

/* A tile, once it is stored. */
struct products {
    _Alignas(LINE_BYTES) int32_t rows[TILE_HEIGHT][16];
};

static ALWAYS_INLINE struct square square_at(const struct window_work *work, int64_t index)
{
    const int64_t first_row = index / 2 * TILE_HEIGHT;
    const int64_t rows = index < 0 ? 0 : smaller(work->rows - first_row, TILE_HEIGHT);
    return (struct square){first_row, larger(rows, 0), index & 1};
}

static ALWAYS_INLINE int64_t squares_in(int64_t rows)
{
    return 2 * divide_up(rows, TILE_HEIGHT);
}

static ALWAYS_INLINE char *accumulators_of(const struct window_work *work, int64_t row)
{
    return work->accumulators + row * ACCUMULATOR_ROW_BYTES;
}

/* ---- By blocks ---- */

static ALWAYS_INLINE void scale_block(floats totals[TILE_HEIGHT][SQUARE_VECTORS],
                                      const struct products *products, const union across *scales,
                                      struct square square, const int rows)
{
    UNROLLED
    for (int v = 0; v < SQUARE_VECTORS; v++) {
        const floats scale = FLOATS(scales)[square.half * SQUARE_VECTORS + v];
        UNROLLED
        for (int i = 0; i < rows; i++)
            totals[i][v] =
                SIMD(fmadd_ps)(to_floats(INTEGERS(products->rows[i])[v]), scale, totals[i][v]);
    }
}

#define MULTIPLY_BLOCK(acc, w, words)                                                              \
    do {                                                                                           \
        TILE_LOAD(w, (const char *)(words) + next.half * TILE_ROW_BYTES, PANEL_WORD_BYTES);        \
        TILE_ZERO(acc);                                                                            \
        TILE_MULTIPLY("tdpbssd", acc, A0, w);                                                      \
    } while (0)

/* Makes the products of the next square, in place of those of the last, which it scales. */
static ALWAYS_INLINE void step_by_blocks(const struct window_work *work, const struct unpacked *w,
                                         struct products products[SUPER_BLOCKS], struct square last,
                                         struct square next, struct lookahead *restrict ahead,
                                         const int rows)
{
    floats totals[TILE_HEIGHT][SQUARE_VECTORS];
    UNROLLED
    for (int i = 0; i < rows * SQUARE_VECTORS; i++)
        totals[i / SQUARE_VECTORS][i % SQUARE_VECTORS] = (floats){0};
    for (int64_t block = 0; block < work->blocks; block += 2) {
        if (next.rows) {
            const union across *words = w->words + unpacked_block(block, BLOCK_WORDS);
            TILE_LOAD(A0, work->a.rows[next.first_row].levels + block * BLOCK_ELEMENTS,
                      A_STRIDE_BYTES);
            MULTIPLY_BLOCK(ACC0, W0, words);
            MULTIPLY_BLOCK(ACC1, W1, words + BLOCK_WORDS);
        }
        lookahead_step(ahead);
        scale_block(totals, products + block, w->scales.scales + block, last, rows);
        scale_block(totals, products + block + 1, w->scales.scales + block + 1, last, rows);
        if (next.rows) {
            TILE_STORE(ACC0, products + block, TILE_ROW_BYTES);
            TILE_STORE(ACC1, products + block + 1, TILE_ROW_BYTES);
        }
    }

    const int64_t minima = work->scheme->has_minima ? work->blocks : 0;
    const struct a_window *a = work->a.rows + last.first_row;
    char *out = accumulators_of(work, last.first_row);
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int v = 0; v < SQUARE_VECTORS; v++) {
            const int across = (int)last.half * SQUARE_VECTORS + v;
            if (i < last.rows)
                add_total(out + i * ACCUMULATOR_ROW_BYTES, across,
                          add_block_minima(totals[i][v], &w->scales, across, a + i, minima), a + i);
        }
    }
}

static void multiply_by_blocks(const struct window_work *work, const struct unpacked *w,
                               struct lookahead *restrict ahead)
{
    struct products products[SUPER_BLOCKS];
    for (int64_t i = 0; i <= squares_in(work->rows); i++) {
        const struct square last = square_at(work, i - 1);
        const struct square next = square_at(work, i);
        if (last.rows > TILE_HEIGHT / 2)
            step_by_blocks(work, w, products, last, next, ahead, TILE_HEIGHT);
        else if (last.rows > 0)
            step_by_blocks(work, w, products, last, next, ahead, TILE_HEIGHT / 2);
        else
            step_by_blocks(work, w, products, last, next, ahead, 0);
    }
}

/* ---- As a whole ---- */

/* The low digit is unsigned, and the high one signed. */
struct digits {
    union across low[WINDOW_WORDS], high[WINDOW_WORDS];
};

/* Unsigned levels of 4 bits, times 3 bits of their sub-scale, do not leave their bytes. */
static ALWAYS_INLINE int low_digit_bits(const struct scheme *scheme)
{
    return scheme->offset == 0 && !scheme->bits.high ? 3 : 8;
}

static ALWAYS_INLINE void split_group(struct digits *restrict out, const struct unpacked *w,
                                      int64_t first, int v, vector sub_scales, int offset,
                                      const int bits)
{
    const vector pairs = (sub_scales & 0xFFFF) | shift_left(sub_scales, 16);
    const vector excess = APPLY(mullo_epi16, pairs, SIMD(set1_epi16)((short)offset));
    const vector even = repeat(0x00FF00FF);
    UNROLLED
    for (int64_t i = first; i < first + LEAST_GROUP / WORD_BYTES; i++) {
        const vector word = INTEGERS(w->words + i)[v];
        if (bits == 3) {
            INTEGERS(out->low + i)[v] = APPLY(mullo_epi16, word, pairs & 0x00070007);
            INTEGERS(out->high + i)[v] = APPLY(mullo_epi16, word, pairs >> 3 & 0x00070007);
            continue;
        }
        const vector evens = APPLY(sub_epi16, APPLY(maddubs_epi16, word, pairs & even), excess);
        const vector odds =
            APPLY(sub_epi16, APPLY(maddubs_epi16, word, shift_left(pairs, 8) & ~even), excess);
        INTEGERS(out->low + i)[v] = (evens & even) | (shift_left(odds, 8) & ~even);
        INTEGERS(out->high + i)[v] = (evens >> 8 & even) | (odds & ~even);
    }
}

/* After some 700 idle cycles it goes to sleep, and takes as long again to wake. */
static ALWAYS_INLINE void keep_multiplier_awake(void)
{
    TILE_MULTIPLY("tdpbssd", ACC2, A0, W0);
}

static void split_into_digits(struct digits *restrict out, const struct scheme *scheme,
                              const struct unpacked *w, struct lookahead *restrict ahead)
{
    for (int64_t i = 0; i < MAX_GROUPS; i++) {
        const union across *scales = w->scales.scales + (scheme->group == LEAST_GROUP ? i : i / 2);
        if (i % 4 == 0) {
            lookahead_step(ahead);
            keep_multiplier_awake();
        }
        for (int v = 0; v < PANEL_VECTORS; v++) {
            if (low_digit_bits(scheme) == 3)
                split_group(out, w, 4 * i, v, INTEGERS(scales)[v], 0, 3);
            else
                split_group(out, w, 4 * i, v, INTEGERS(scales)[v], scheme->offset, 8);
        }
    }
}

/* Four of a square's rows. */
static ALWAYS_INLINE void scale_digits(const struct window_work *work,
                                       const struct window_scales *w,
                                       const struct products products[2], struct square square,
                                       int64_t first, const int minima_pairs)
{
    const vector bits = repeat(low_digit_bits(work->scheme));
    const struct a_window *a = work->a.rows + square.first_row + first;
    char *out = accumulators_of(work, square.first_row + first);
    UNROLLED
    for (int v = 0; v < SQUARE_VECTORS; v++) {
        const int across = (int)square.half * SQUARE_VECTORS + v;
        const struct whole_scales scales = whole_scales_at(w, across, minima_pairs);
        UNROLLED
        for (int64_t i = 0; i < 4; i++) {
            const vector sums = INTEGERS(products[0].rows[first + i])[v] +
                                APPLY(sllv_epi32, INTEGERS(products[1].rows[first + i])[v], bits);
            if (first + i < square.rows)
                add_total(out + i * ACCUMULATOR_ROW_BYTES, across,
                          total_as_a_whole(sums, &scales, a + i, minima_pairs), a + i);
        }
    }
}

#define MULTIPLY_DIGITS(low_acc, high_acc)                                                         \
    do {                                                                                           \
        if (chunk == 0) {                                                                          \
            TILE_ZERO(low_acc);                                                                    \
            TILE_ZERO(high_acc);                                                                   \
        }                                                                                          \
        TILE_LOAD(A0, a + chunk * CHUNK_BYTES, A_STRIDE_BYTES);                                    \
        TILE_LOAD(W0, digits->low[chunk * CHUNK_WORDS].integers + 16 * next.half,                  \
                  PANEL_WORD_BYTES);                                                               \
        TILE_MULTIPLY("tdpbsud", low_acc, A0, W0);                                                 \
        TILE_LOAD(W1, digits->high[chunk * CHUNK_WORDS].integers + 16 * next.half,                 \
                  PANEL_WORD_BYTES);                                                               \
        TILE_MULTIPLY("tdpbssd", high_acc, A0, W1);                                                \
    } while (0)

#define STORE_DIGITS(low_acc, high_acc, products)                                                  \
    do {                                                                                           \
        TILE_STORE(low_acc, &(products)[0], TILE_ROW_BYTES);                                       \
        TILE_STORE(high_acc, &(products)[1], TILE_ROW_BYTES);                                      \
    } while (0)

/* The halves of the panel have their own tiles. One's are stored during the other's multiplies, and
 * scaled during its own next ones. */
static ALWAYS_INLINE void multiply_digits(const struct window_work *work, const struct unpacked *w,
                                          const struct digits *digits,
                                          struct lookahead *restrict ahead, const int minima_pairs)
{
    struct products products[2][2];
    for (int64_t i = 0; i < squares_in(work->rows) + 2; i++) {
        const struct square scaled = square_at(work, i - 2);
        const struct square stored = square_at(work, i - 1);
        const struct square next = square_at(work, i);
        const int8_t *a = work->a.rows[next.first_row].levels;
        for (int64_t chunk = 0; chunk < WINDOW_CHUNKS; chunk++) {
            if (next.rows && next.half == 0)
                MULTIPLY_DIGITS(ACC0, ACC1);
            else if (next.rows)
                MULTIPLY_DIGITS(ACC2, ACC3);
            if (chunk == 1 && stored.rows && stored.half == 0)
                STORE_DIGITS(ACC0, ACC1, products[0]);
            else if (chunk == 1 && stored.rows)
                STORE_DIGITS(ACC2, ACC3, products[1]);
            if (next.rows)
                lookahead_step(ahead);
            if (4 * chunk < scaled.rows)
                scale_digits(work, &w->scales, products[scaled.half], scaled, 4 * chunk,
                             minima_pairs);
        }
    }
}

static void multiply_as_a_whole(const struct window_work *work, const struct unpacked *w,
                                struct lookahead *restrict ahead)
{
    struct digits digits;
    split_into_digits(&digits, work->scheme, w, ahead);
    WITH_MINIMA_PAIRS(work->scheme, multiply_digits, work, w, &digits, ahead);
}

static void multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    const amxgemm_dtype dtype = call->site->a->weight->format->dtype;
    const bool is_whole = scheme_is_summed_whole(scheme_of(dtype));
    struct lookahead ahead = lookahead_start(call, call->chunks * (squares_in(call->rows) + 1));
    struct unpacked w;
    w.bias = is_whole ? 0 : scheme_of(dtype)->offset;
    w.gap = is_whole ? 0 : BLOCK_WORDS;
    for (int64_t block = 0; !is_whole && block < SUPER_BLOCKS; block += 2)
        memset(w.words + unpacked_block(block, w.gap) + BLOCK_WORDS, 0, w.gap * sizeof *w.words);

    tiles_configure();
    begin_accumulators(call);
    for (int64_t chunk = 0; chunk < call->chunks; chunk += WINDOW_CHUNKS) {
        const struct window_work work = window_work_at(call, chunk);
        UNPACKERS[dtype](&w, work.stored, (struct span){0, work.blocks});
        (is_whole ? multiply_as_a_whole : multiply_by_blocks)(&work, &w, &ahead);
        add_outliers(&work, &w);
    }
}

/* The fields of struct kernel that follow from this file. */
#define BLOCKS_AMX_FIELDS                                                                          \
    .multiply = multiply, .isa = ISA_AMX, .mr = MR, .row_unit = TILE_HEIGHT, .call_panels = 1,     \
    .kc = MAX_KC, .any_kc = true

#endif
