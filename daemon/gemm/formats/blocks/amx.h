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
 * in which the first two parts and the last two are each a tile that ignores half of A. For up
 * to 8 rows it is A that gets the zeroes instead, and one multiply gives both blocks' products.
 *
 * For a type that is summed whole, each level is multiplied by its sub-scale beforehand, and split
 * into two *digits* of a byte. Each digit's products stay in a tile for the whole window. */
#ifndef GEMM_FORMATS_BLOCKS_AMX_H
#define GEMM_FORMATS_BLOCKS_AMX_H

#include "daemon/gemm/formats/blocks/lanes.h"
#include "daemon/gemm/tiles/amx_registers.h"

#define SQUARE_VECTORS (16 / LANES) /* in a row */
#define A_STRIDE_BYTES ((int64_t)sizeof(struct a_window))

/* A tile, once it is stored. */
struct products {
    _Alignas(LINE_BYTES) int32_t rows[TILE_HEIGHT][16];
};

/* Some rows of a window, by half of a panel. */
struct square {
    const struct a_window *a;
    char *out; /* the whole panel's accumulators */
    int64_t rows;
    int half;
};

static ALWAYS_INLINE struct square square_at(const struct window_work *work, int64_t row, int half)
{
    return (struct square){work->a.rows + row, work->accumulators + row * ACCUMULATOR_ROW_BYTES,
                           smaller(work->rows - row, TILE_HEIGHT), half};
}

/* A tile of the weight, for half of the panel. */
#define LOAD_WORDS(tile, words, half)                                                              \
    TILE_LOAD(tile, (const char *)(words) + (half)*TILE_ROW_BYTES, PANEL_WORD_BYTES)

/* ---- By blocks ---- */

#define EACH_TOTAL(i, v)                                                                           \
    UNROLLED for (int(v) = 0; (v) < SQUARE_VECTORS; (v)++)                                         \
        UNROLLED for (int(i) = 0; (i) < rows; (i)++)

/* A square's accumulators, in registers. It has at most so many `rows`. */
typedef floats square_sums[TILE_HEIGHT][SQUARE_VECTORS];

static ALWAYS_INLINE floats *sum_at(struct square square, int64_t row, int v)
{
    return FLOATS(square.out + row * ACCUMULATOR_ROW_BYTES + square.half * TILE_ROW_BYTES) + v;
}

static ALWAYS_INLINE void load_sums(square_sums sums, struct square square, const int rows)
{
    EACH_TOTAL (i, v)
        sums[i][v] = i < square.rows ? *sum_at(square, i, v) : (floats){0};
}

static ALWAYS_INLINE void store_sums(square_sums sums, struct square square, const int rows)
{
    EACH_TOTAL (i, v)
        *sum_at(square, i, v) = sums[i][v];
}

/* Takes the rows of products of a chunk's first and second block. */
static ALWAYS_INLINE void scale_chunk(square_sums sums, const struct unpacked *w,
                                      struct square square, int64_t chunk, const int32_t *first,
                                      const int32_t *second, const int rows)
{
    const union across *scales = w->scales.scales + 2 * chunk;
    const float *a_scales = square.a->scales + chunk;
    EACH_TOTAL (i, v) {
        const int across = square.half * SQUARE_VECTORS + v;
        const int at = i * SQUARE_VECTORS + v;
        const floats total =
            SIMD(fmadd_ps)(to_floats(INTEGERS(second)[at]), FLOATS(scales + 1)[across],
                           to_floats(INTEGERS(first)[at]) * FLOATS(scales)[across]);
        const float a_scale = *(const float *)((const char *)a_scales + i * A_STRIDE_BYTES);
        sums[i][v] = SIMD(fmadd_ps)(total, SIMD(set1_ps)(a_scale), sums[i][v]);
    }
}

/* Makes the products of the next square, if it has rows, in place of those of the last one, which
 * it scales. */
static ALWAYS_INLINE void step_by_blocks(const struct window_work *work, const struct unpacked *w,
                                         struct products *products, struct square last,
                                         struct square next, struct trickle *trickle,
                                         const int rows)
{
    const union across *words = w->words;
    const int8_t *levels = next.a->levels;
    const int64_t chunks = work->blocks / 2;
    square_sums sums;
    load_sums(sums, last, rows);
    for (int64_t chunk = 0; chunk < chunks; chunk++, products += 2) {
        if (next.rows > 0) {
            TILE_LOAD(A0, levels, A_STRIDE_BYTES);
            LOAD_WORDS(W0, words, next.half);
            TILE_ZERO(ACC0);
            TILE_MULTIPLY("tdpbssd", ACC0, A0, W0);
            LOAD_WORDS(W1, words + BLOCK_WORDS, next.half);
            TILE_ZERO(ACC1);
            TILE_MULTIPLY("tdpbssd", ACC1, A0, W1);
        }
        trickle_step(trickle);
        scale_chunk(sums, w, last, chunk, (int32_t *)products, (int32_t *)(products + 1), rows);
        if (next.rows > 0) {
            TILE_STORE(ACC0, products, TILE_ROW_BYTES);
            TILE_STORE(ACC1, products + 1, TILE_ROW_BYTES);
        }
        levels += CHUNK_BYTES;
        words += unpacked_block(2, BLOCK_WORDS);
    }
    store_sums(sums, last, rows);
}

static void multiply_by_blocks(const struct window_work *work, const struct unpacked *w,
                               struct trickle *shared)
{
    struct trickle trickle = *shared; /* for the registers to hold */
    struct products products[SUPER_BLOCKS];
    struct square last = square_at(work, 0, 0);
    step_by_blocks(work, w, products, last, last, &trickle, 0);
    for (int64_t i = 1; last.rows > 0; i++) {
        const struct square next = square_at(work, i / 2 * TILE_HEIGHT, (int)(i & 1));
        if (last.rows > TILE_HEIGHT / 2)
            step_by_blocks(work, w, products, last, next, &trickle, TILE_HEIGHT);
        else
            step_by_blocks(work, w, products, last, next, &trickle, TILE_HEIGHT / 2);
        last = next;
    }
    *shared = trickle;
}

/* ---- By blocks, for few rows ---- */

#define FEW_ROWS (TILE_HEIGHT / 2)

/* A tile for each chunk: the rows with only their first block, and then with only their second. */
struct stacked_a {
    _Alignas(LINE_BYTES) int8_t blocks[WINDOW_CHUNKS][2][FEW_ROWS][2][BLOCK_ELEMENTS];
};

typedef int8_t block_vector __attribute__((vector_size(BLOCK_ELEMENTS), may_alias));

/* The zeroes are there already. */
static void stack_rows(struct stacked_a *restrict out, const struct window_work *work)
{
    for (int64_t row = 0; row < work->rows; row++) {
        UNROLLED
        for (int64_t block = 0; block < SUPER_BLOCKS; block++)
            *(block_vector *)out->blocks[block / 2][block % 2][row][block % 2] =
                ((const block_vector *)work->a.rows[row].levels)[block];
    }
}

static void multiply_stacked(const struct window_work *work, const struct unpacked *w,
                             const struct stacked_a *a, struct trickle *trickle)
{
    struct products products[2][WINDOW_CHUNKS];
    for (int64_t chunk = 0; 2 * chunk < work->blocks; chunk++) {
        TILE_LOAD(A0, a->blocks[chunk], TILE_ROW_BYTES);
        LOAD_WORDS(W0, w->words + chunk * CHUNK_WORDS, 0);
        TILE_ZERO(ACC0);
        TILE_MULTIPLY("tdpbssd", ACC0, A0, W0);
        LOAD_WORDS(W1, w->words + chunk * CHUNK_WORDS, 1);
        TILE_ZERO(ACC1);
        TILE_MULTIPLY("tdpbssd", ACC1, A0, W1);
        trickle_step(trickle);
        TILE_STORE(ACC0, &products[0][chunk], TILE_ROW_BYTES);
        TILE_STORE(ACC1, &products[1][chunk], TILE_ROW_BYTES);
    }
    for (int half = 0; half < 2; half++) {
        const struct square square = square_at(work, 0, half);
        square_sums sums;
        load_sums(sums, square, FEW_ROWS);
        for (int64_t chunk = 0; 2 * chunk < work->blocks; chunk++) {
            const int32_t *both = (int32_t *)&products[half][chunk];
            trickle_step(trickle);
            scale_chunk(sums, w, square, chunk, both, both + FEW_ROWS * TILE_HEIGHT, FEW_ROWS);
        }
        store_sums(sums, square, FEW_ROWS);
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

/* Four words, from `first`. With 8 bits, the even and the odd bytes of each are multiplied apart,
 * into 16 bits less the offset's excess; the digits are those products' low and high bytes. */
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

static ALWAYS_INLINE void split_chunk(struct digits *restrict out, const struct scheme *scheme,
                                      const struct unpacked *w, int64_t chunk, const int bits)
{
    const int sharing = scheme->group != LEAST_GROUP; /* as a shift */
    const int offset = scheme->offset;
    for (int64_t i = 4 * chunk; i < 4 * chunk + 4; i++) {
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            split_group(out, w, 4 * i, v, INTEGERS(w->scales.scales + (i >> sharing))[v], offset,
                        bits);
    }
}

static void split_into_digits(struct digits *restrict out, const struct scheme *scheme,
                              const struct unpacked *w, struct trickle *trickle)
{
    for (int64_t chunk = 0; chunk < WINDOW_CHUNKS; chunk++) {
        trickle_step(trickle);
        keep_multiplier_awake();
        if (low_digit_bits(scheme) == 3)
            split_chunk(out, scheme, w, chunk, 3);
        else
            split_chunk(out, scheme, w, chunk, 8);
    }
}

/* What turns the products of a half's digits into its totals. */
struct digit_scales {
    struct whole_scales vectors[SQUARE_VECTORS];
    vector low_bits;
};

static ALWAYS_INLINE struct digit_scales digit_scales_at(const struct window_work *work,
                                                         const struct unpacked *w, int half,
                                                         const int minima_pairs)
{
    struct digit_scales scales;
    scales.low_bits = repeat(low_digit_bits(work->scheme));
    UNROLLED
    for (int v = 0; v < SQUARE_VECTORS; v++)
        scales.vectors[v] = whole_scales_at(&w->scales, half * SQUARE_VECTORS + v, minima_pairs);
    return scales;
}

static ALWAYS_INLINE void scale_digits(const struct products products[2],
                                       const struct digit_scales *scales, struct square square,
                                       int64_t row, const int minima_pairs)
{
    UNROLLED
    for (int v = 0; v < SQUARE_VECTORS; v++) {
        const vector sums = INTEGERS(products[0].rows[row])[v] +
                            APPLY(sllv_epi32, INTEGERS(products[1].rows[row])[v], scales->low_bits);
        add_total(square.out + row * ACCUMULATOR_ROW_BYTES, square.half * SQUARE_VECTORS + v,
                  total_as_a_whole(sums, &scales->vectors[v], square.a + row, minima_pairs),
                  square.a[row].scales[0]);
    }
}

/* Each half of the panel has two tiles of products. The numbers of tiles must be literal. */
#define ON_LOW_TILE(half, OPERATION, ...)                                                          \
    if (half)                                                                                      \
        OPERATION(ACC2, __VA_ARGS__);                                                              \
    else                                                                                           \
        OPERATION(ACC0, __VA_ARGS__)
#define ON_HIGH_TILE(half, OPERATION, ...)                                                         \
    if (half)                                                                                      \
        OPERATION(ACC3, __VA_ARGS__);                                                              \
    else                                                                                           \
        OPERATION(ACC1, __VA_ARGS__)
#define MULTIPLY_DIGIT(acc, instruction, w, words, chunk, half)                                    \
    do {                                                                                           \
        if ((chunk) == 0)                                                                          \
            TILE_ZERO(acc);                                                                        \
        LOAD_WORDS(w, (words) + (chunk)*CHUNK_WORDS, half);                                        \
        TILE_MULTIPLY(instruction, acc, A0, w);                                                    \
    } while (0)

static ALWAYS_INLINE void store_digits(struct products products[2][2], const int half)
{
    ON_LOW_TILE(half, TILE_STORE, &products[half][0], TILE_ROW_BYTES);
    ON_HIGH_TILE(half, TILE_STORE, &products[half][1], TILE_ROW_BYTES);
}

/* Multiplies one square. Meanwhile it stores the products of the square before, and scales those of
 * the square above, two rows to each multiply. */
static ALWAYS_INLINE void step_as_a_whole(const struct window_work *work, const struct unpacked *w,
                                          const struct digits *digits,
                                          struct products products[2][2], int64_t row,
                                          const int half, const bool is_top, const int minima_pairs)
{
    const int8_t *levels = work->a.rows[row].levels;
    const struct square above = square_at(work, is_top ? 0 : row - TILE_HEIGHT, half);
    const struct digit_scales scales = digit_scales_at(work, w, half, minima_pairs);
    UNROLLED
    for (int64_t chunk = 0; chunk < WINDOW_CHUNKS; chunk++) {
        TILE_LOAD(A0, levels + chunk * CHUNK_BYTES, A_STRIDE_BYTES);
        ON_LOW_TILE(half, MULTIPLY_DIGIT, "tdpbsud", W0, digits->low, chunk, half);
        if (!is_top) {
            scale_digits(products[half], &scales, above, 4 * chunk, minima_pairs);
            scale_digits(products[half], &scales, above, 4 * chunk + 1, minima_pairs);
        }
        ON_HIGH_TILE(half, MULTIPLY_DIGIT, "tdpbssd", W1, digits->high, chunk, half);
        if (chunk == 1 && (half || !is_top))
            store_digits(products, !half);
        if (!is_top) {
            scale_digits(products[half], &scales, above, 4 * chunk + 2, minima_pairs);
            scale_digits(products[half], &scales, above, 4 * chunk + 3, minima_pairs);
        }
    }
}

static ALWAYS_INLINE void multiply_digits(const struct window_work *work, const struct unpacked *w,
                                          const struct digits *digits, struct trickle *trickle,
                                          const int minima_pairs)
{
    struct products products[2][2];
    int64_t row = 0;
    step_as_a_whole(work, w, digits, products, row, 0, true, minima_pairs);
    trickle_step(trickle);
    step_as_a_whole(work, w, digits, products, row, 1, true, minima_pairs);
    trickle_step(trickle);
    while (row + TILE_HEIGHT < work->rows) {
        row += TILE_HEIGHT;
        step_as_a_whole(work, w, digits, products, row, 0, false, minima_pairs);
        trickle_step(trickle);
        step_as_a_whole(work, w, digits, products, row, 1, false, minima_pairs);
        trickle_step(trickle);
    }
    store_digits(products, 1);
    for (int half = 0; half < 2; half++) {
        const struct square square = square_at(work, row, half);
        const struct digit_scales scales = digit_scales_at(work, w, half, minima_pairs);
        for (int64_t i = 0; i < square.rows; i++)
            scale_digits(products[half], &scales, square, i, minima_pairs);
        keep_multiplier_awake();
        trickle_step(trickle);
    }
}

static void multiply_as_a_whole(const struct window_work *work, const struct unpacked *w,
                                struct trickle *trickle)
{
    struct digits digits;
    split_into_digits(&digits, work->scheme, w, trickle);
    WITH_MINIMA_PAIRS(work->scheme, multiply_digits, work, w, &digits, trickle);
}

static void multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    const amxgemm_dtype dtype = call->site->a->weight->format->dtype;
    const bool is_whole = scheme_is_summed_whole(scheme_of(dtype));
    const bool is_stacked = !is_whole && call->rows <= FEW_ROWS;
    const int64_t squares = 2 * divide_up(call->rows, TILE_HEIGHT);
    struct trickle trickle = trickle_start(
        &call->upcoming, is_whole ? call->chunks / WINDOW_CHUNKS * (WINDOW_CHUNKS + squares + 2)
                                  : call->chunks * (squares + 1));
    struct unpacked w;
    w.bias = is_whole ? 0 : scheme_of(dtype)->offset;
    w.gap = is_whole || is_stacked ? 0 : BLOCK_WORDS;
    for (int64_t block = 0; w.gap && block < SUPER_BLOCKS; block += 2)
        memset(w.words + unpacked_block(block, w.gap) + BLOCK_WORDS, 0, w.gap * sizeof *w.words);
    struct stacked_a stacked;
    if (is_stacked)
        memset(&stacked, 0, sizeof stacked);

    tiles_configure();
    begin_accumulators(call);
    for (int64_t chunk = 0; chunk < call->chunks; chunk += WINDOW_CHUNKS) {
        const struct window_work work = window_work_at(call, chunk);
        if (is_stacked)
            stack_rows(&stacked, &work);
        UNPACKERS[dtype](&w, work.stored, (struct span){0, work.blocks});
        if (is_stacked)
            multiply_stacked(&work, &w, &stacked, &trickle);
        else
            (is_whole ? multiply_as_a_whole : multiply_by_blocks)(&work, &w, &trickle);
        add_minima(&work, &w.scales);
        add_outliers(&work, &w);
    }
}

/* The fields of struct kernel that follow from this file. */
#define BLOCKS_AMX_FIELDS                                                                          \
    .multiply = multiply, .isa = ISA_AMX, .mr = MR, .row_unit = TILE_HEIGHT, .call_panels = 1,     \
    .kc = MAX_KC, .any_kc = true

#endif
