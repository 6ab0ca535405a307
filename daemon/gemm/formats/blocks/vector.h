/* The block types' vector kernel, which needs what lanes.h does, and MR. It defines `multiply`, and
 * the table named UNPACKERS.
 *
 * Each of a few rows is multiplied as the weight is unpacked, in registers, by a copy of the loop
 * for each type. For more rows, each window is first unpacked into L1, and all types share the
 * loops.
 *
 * Products are summed for a *run* of 16 or 32 elements, and then scaled. Without VNNI those sums
 * are pairs of 16 bits, which may wrap on the way but end in range: one holds 16 products of levels
 * up to 16, or 8 of levels up to 32. *Large* levels go straight to 32 bits, at twice the cost. */
#ifndef GEMM_FORMATS_BLOCKS_VECTOR_H
#define GEMM_FORMATS_BLOCKS_VECTOR_H

#include "daemon/gemm/formats/blocks/unpack.h"
#include "daemon/platform/mapping.h"

#define TILE_VECTORS 2
#define NO_TOTAL repeat(INT32_MIN) /* -0, to which adding changes nothing */
#define GROUP_WORDS 4              /* of the least group */

/* Those of Q8_0 and the IQ4 types, which have 8 bits, and Q5_1's, which reach 31. */
static ALWAYS_INLINE bool has_large_levels(const struct scheme *scheme)
{
    return !HAS_VNNI &&
           (scheme->offset == 128 || (!scheme->group && !scheme->offset && scheme->bits.high));
}

/* Large levels are multiplied with their signs. */
static ALWAYS_INLINE int bias_of(const struct scheme *scheme)
{
    return has_large_levels(scheme) ? scheme->offset : 0;
}

static ALWAYS_INLINE int run_words(const struct scheme *scheme)
{
    const bool is_short =
        scheme->group == LEAST_GROUP || (!HAS_VNNI && scheme->group && scheme->bits.high);
    return is_short ? GROUP_WORDS : BLOCK_WORDS;
}

static ALWAYS_INLINE vector start_run(const uint32_t *start, const bool is_large)
{
    return is_large ? (vector){0} : repeat_word(start);
}

static ALWAYS_INLINE vector multiply_add(vector products, vector w, vector a, const bool is_large)
{
#ifdef VNNI
    (void)is_large;
    __asm__(VNNI "vpdpbusd %2, %1, %0" : "+" REGISTER(products) : REGISTER(w), REGISTER(a));
#else
    if (is_large) {
        const vector pairs =
            APPLY(maddubs_epi16, SIMD(abs_epi8)((integers)w), APPLY(sign_epi8, a, w));
        products = add_pair_products(products, pairs, repeat(0x10001));
    } else {
        products = APPLY(add_epi16, products, APPLY(maddubs_epi16, w, a));
    }
    __asm__("" : "+v"(products)); /* or GCC reorders the sums, and runs out of registers */
#endif
    return products;
}

/* `total` and `scale` are integers if the type is summed whole, and otherwise floats. */
static ALWAYS_INLINE vector end_run(vector total, vector products, vector scale,
                                    const bool is_whole, const bool is_large)
{
    if (is_whole)
        return HAS_VNNI ? total + products * scale : add_pair_products(total, products, scale);
    if (!HAS_VNNI && !is_large)
        products = APPLY(madd_epi16, products, repeat(0x10001));
    return (vector)SIMD(fmadd_ps)(to_floats(products), (floats)scale, (floats)total);
}

static ALWAYS_INLINE const union across *scales_of_run(const struct scheme *scheme,
                                                       const struct window_scales *w, uint64_t word)
{
    return w->scales + (scheme->group == LEAST_GROUP ? word / GROUP_WORDS : word / BLOCK_WORDS);
}

/* For a type that is summed whole: adds the v-th vector of some rows' totals, which are
 * TILE_VECTORS apart, to their outputs. */
static ALWAYS_INLINE void end_window(const struct window_work *work, const struct window_scales *w,
                                     struct span rows, int v, const vector *totals,
                                     const int minima_pairs)
{
    const struct whole_scales scales = whole_scales_at(w, v, minima_pairs);
    const struct a_window *a = work->a.rows + rows.first;
    char *out = work->accumulators + rows.first * ACCUMULATOR_ROW_BYTES;
    for (int64_t i = 0; i < rows.count; i++)
        add_total(out + i * ACCUMULATOR_ROW_BYTES, v,
                  total_as_a_whole(totals[i * TILE_VECTORS], &scales, a + i, minima_pairs),
                  a[i].scales[0]);
}

/* ---- Reading ahead ---- */

/* The kernel reads panel after panel in order, but a Xeon reaches its bandwidth only in several
 * pages at once. So each of the next eight pages is asked for an eighth of its lines, the furthest
 * for its first eighth. AMD's cores do best with few streams, and are asked a page ahead. */
struct read_ahead {
    const char *at; /* which passes once over each window, at an even pace */
    int64_t step;
    bool in_streams;
};

static struct read_ahead read_ahead_start(const struct kernel_call *call, int64_t steps_per_window)
{
    const struct packed_a *a = call->site->a;
    return (struct read_ahead){
        .step = a->weight->format->panel_chunk_bytes * WINDOW_CHUNKS / steps_per_window,
        .in_streams = a->plan->prefetch.streams == MANY_STREAMS,
    };
}

/* `bytes` is about the longest step. The hardware fetches what a longer one skips. */
static ALWAYS_INLINE void read_ahead(struct read_ahead *ahead, const int64_t bytes)
{
    if (ahead->in_streams) {
        const int64_t share = PAGE_BYTES / MANY_STREAMS;
        const int64_t within = (int64_t)((uintptr_t)ahead->at % PAGE_BYTES);
        const char *furthest =
            ahead->at - within + MANY_STREAMS * PAGE_BYTES + within / MANY_STREAMS;
        UNROLLED
        for (int64_t stream = 0; stream < MANY_STREAMS; stream++) {
            const char *line = furthest - stream * (PAGE_BYTES - share);
            prefetch_line(line, PREFETCH_TO_L1);
            if (bytes > 3 * MANY_STREAMS * LINE_BYTES / 2)
                prefetch_line(line + LINE_BYTES, PREFETCH_TO_L1);
        }
    } else {
        UNROLLED
        for (int64_t at = 0; at < bytes; at += LINE_BYTES)
            prefetch_line(ahead->at + PAGE_BYTES + at, PREFETCH_TO_L1);
    }
    ahead->at += ahead->step;
}

/* ---- A row at a time ---- */

/* Up to here it is quicker to unpack again for each row than to pass the words through L1. */
#define FEW_ROWS (HAS_VNNI ? 5 : 4)

/* Where a block's operands are. */
struct operands {
    const char *list;
    const int8_t *levels;
    const uint32_t *starts;
    const union across *scales;
};

/* Without the barrier, GCC shares an index among them, and each load takes two micro-operations. */
static ALWAYS_INLINE void next_block(struct operands *at, const struct scheme *scheme)
{
    at->list += list_bytes(scheme->bits, BLOCK_WORDS);
    at->levels += BLOCK_ELEMENTS;
    at->starts += BLOCK_ELEMENTS / LEAST_GROUP;
    at->scales += scheme->group == LEAST_GROUP ? 2 : 1;
    __asm__("" : "+r"(at->list), "+r"(at->levels));
}

/* The run that starts at this word of a block. A plain type's scales are read from `stored`. */
static ALWAYS_INLINE void multiply_run(vector totals[PANEL_VECTORS], const struct scheme *scheme,
                                       const struct operands *at, const char *stored,
                                       const int first)
{
    const bool is_large = has_large_levels(scheme);
    const int end = first + run_words(scheme);
    const bool saves_shifts =
        HAS_VNNI && scheme->bits.low == 4 && !scheme->bits.high && !scheme->table;
    vector products[PANEL_VECTORS];
    vector sixteenfold[PANEL_VECTORS] = {0}; /* of high nibbles, which are left where they are */
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        products[v] = start_run(at->starts + first / GROUP_WORDS, is_large);
    UNROLLED
    for (int word = first; word < end; word++) {
        const vector a = repeat_word(at->levels + word * WORD_BYTES);
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++) {
            if (saves_shifts && word % 2)
                sixteenfold[v] = multiply_add(
                    sixteenfold[v], take_bits(at->list + word / 2 * PANEL_WORD_BYTES, v, 4, 4, 4),
                    a, false);
            else
                products[v] = multiply_add(products[v],
                                           block_word(scheme, at->list, word, v, bias_of(scheme)),
                                           a, is_large);
        }
    }
    const union across *scales = at->scales + (first && scheme->group == LEAST_GROUP);
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        totals[v] = end_run(
            totals[v], products[v] + (sixteenfold[v] >> 4),
            (vector)(scheme->group ? FLOATS(scales)[v] : stored_scales(scheme, stored, 0, v)),
            scheme_is_summed_whole(scheme), is_large);
}

static ALWAYS_INLINE int64_t bytes_per_block(const struct scheme *scheme)
{
    return scheme_place(scheme, SUPER_BLOCKS).scales / SUPER_BLOCKS;
}

static ALWAYS_INLINE void row_by_blocks(const struct scheme *scheme, const struct window_work *work,
                                        int64_t row, struct operands at, struct read_ahead *ahead)
{
    const int64_t header_bytes = scheme_header_bytes(scheme);
    char *out = work->accumulators + row * ACCUMULATOR_ROW_BYTES;
    const float *a_scale = work->a.rows[row].scales;
    const float *end = a_scale + work->blocks / 2;
    floats sums[PANEL_VECTORS];
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        sums[v] = FLOATS(out)[v];
    at.list += scheme->group ? header_bytes : 0;
#pragma GCC unroll 1
    for (; a_scale < end; a_scale++) {
        vector totals[PANEL_VECTORS];
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            totals[v] = NO_TOTAL;
        const char *unit = at.list;
        at.list += scheme->group ? 0 : header_bytes;
        UNROLLED
        for (int block = 0; block < 2; block++) {
            read_ahead(ahead, bytes_per_block(scheme));
            multiply_run(totals, scheme, &at, unit + block * scheme_scale_bytes(scheme), 0);
            next_block(&at, scheme);
        }
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            sums[v] = SIMD(fmadd_ps)((floats)totals[v], SIMD(set1_ps)(*a_scale), sums[v]);
    }
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        FLOATS(out)[v] = sums[v];
}

static ALWAYS_INLINE void row_as_a_whole(const struct scheme *scheme,
                                         const struct window_work *work,
                                         const struct window_scales *scales, int64_t row,
                                         struct operands at, struct read_ahead *ahead)
{
    const int8_t *end = at.levels + SUPER_ELEMENTS;
    vector totals[PANEL_VECTORS] = {0};
    at.list += scheme_header_bytes(scheme);
#pragma GCC unroll 1
    while (at.levels < end) {
        read_ahead(ahead, bytes_per_block(scheme));
        multiply_run(totals, scheme, &at, NULL, 0);
        if (run_words(scheme) < BLOCK_WORDS)
            multiply_run(totals, scheme, &at, NULL, GROUP_WORDS);
        next_block(&at, scheme);
    }
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        end_window(work, scales, (struct span){row, 1}, v, &totals[v], scheme_minima_pairs(scheme));
}

/* Any sub-scales and minima have been unpacked into `scales`. */
static ALWAYS_INLINE void multiply_each_row(const struct scheme *scheme,
                                            const struct window_work *work,
                                            const struct window_scales *scales,
                                            struct read_ahead ahead)
{
#pragma GCC unroll 1
    for (int64_t row = 0; row < work->rows; row++) {
        const struct a_window *a = work->a.rows + row;
        const struct operands at = {work->stored, a->levels, a->starts, scales->scales};
        if (scheme_is_summed_whole(scheme))
            row_as_a_whole(scheme, work, scales, row, at, &ahead);
        else
            row_by_blocks(scheme, work, row, at, &ahead);
    }
}

/* ---- What is compiled for each type ---- */

typedef void row_function(const struct window_work *work, struct window_scales *scales,
                          const struct read_ahead *ahead);

#define DEFINE_FUNCTIONS(name, dtype)                                                              \
    __attribute__((noinline)) static void unpack_scales_##name(                                    \
        struct window_scales *restrict out, const char *restrict window, struct span blocks)       \
    {                                                                                              \
        unpack_scales(out, scheme_of(dtype), window, blocks);                                      \
    }                                                                                              \
    static void unpack_##name(struct unpacked *restrict out, const char *restrict window,          \
                              struct span blocks)                                                  \
    {                                                                                              \
        unpack_scales_##name(&out->scales, window, blocks);                                        \
        unpack_words(out, scheme_of(dtype), window, blocks);                                       \
    }                                                                                              \
    static void multiply_row_##name(const struct window_work *work, struct window_scales *scales,  \
                                    const struct read_ahead *ahead)                                \
    {                                                                                              \
        if (scheme_of(dtype)->group || scheme_of(dtype)->has_minima)                               \
            unpack_scales_##name(scales, work->stored, (struct span){0, work->blocks});            \
        multiply_each_row(scheme_of(dtype), work, scales, *ahead);                                 \
    }
#define UNPACKER(name, dtype) [dtype] = unpack_##name,
#define ROW_FUNCTION(name, dtype) [dtype] = multiply_row_##name,

EACH_SCHEME(DEFINE_FUNCTIONS)
unpack_function *const UNPACKERS[] = {EACH_SCHEME(UNPACKER)};
static row_function *const row_functions[] = {EACH_SCHEME(ROW_FUNCTION)};

/* ---- Tiles ---- */

#define READING_TILES 3 /* the first so many read ahead; by then the next window has arrived */

#define EACH_SUM(i, v)                                                                             \
    UNROLLED for (int(i) = 0; (i) < rows; (i)++)                                                   \
        UNROLLED for (int(v) = 0; (v) < TILE_VECTORS; (v)++)

static ALWAYS_INLINE void multiply_group(vector products[MR][TILE_VECTORS], const stored_vector *w,
                                         const struct a_window *a, int64_t first, const int rows,
                                         const bool is_large)
{
    UNROLLED
    for (int64_t word = first; word < first + GROUP_WORDS; word++) {
        EACH_SUM (i, v)
            products[i][v] = multiply_add(products[i][v], w[word * PANEL_VECTORS + v],
                                          repeat_word(a[i].levels + word * WORD_BYTES), is_large);
    }
}

/* A type that is summed whole leaves its totals in `whole`. The others add theirs to the outputs.
 */
static ALWAYS_INLINE void multiply_tile(vector whole[MR][TILE_VECTORS],
                                        const struct window_work *work, const struct unpacked *w,
                                        int64_t first_row, int first_vector,
                                        struct read_ahead *ahead, const int rows,
                                        const bool is_large)
{
    const struct a_window *a = work->a.rows + first_row;
    char *out = work->accumulators + first_row * ACCUMULATOR_ROW_BYTES;
    const struct scheme *scheme = work->scheme;
    const bool is_whole = !is_large && scheme_is_summed_whole(scheme);
    const int64_t run = run_words(scheme);
    vector totals[MR][TILE_VECTORS];
    EACH_SUM (i, v)
        totals[i][v] = (vector){0};
    for (int64_t word = 0; word < work->blocks * BLOCK_WORDS;) {
        const stored_vector *scales = INTEGERS(scales_of_run(scheme, &w->scales, word));
        if (ahead)
            read_ahead(ahead, MANY_STREAMS * LINE_BYTES);
        vector products[MR][TILE_VECTORS];
        EACH_SUM (i, v)
            products[i][v] = start_run(a[i].starts + (uint64_t)word / GROUP_WORDS, is_large);
        do {
            multiply_group(products, INTEGERS(w->words) + first_vector, a, word, rows, is_large);
            word += GROUP_WORDS;
        } while (word & (run - 1));
        if (is_whole) {
            EACH_SUM (i, v)
                totals[i][v] =
                    end_run(totals[i][v], products[i][v], scales[first_vector + v], true, is_large);
        } else if (word % CHUNK_WORDS != 0) {
            EACH_SUM (i, v)
                totals[i][v] =
                    end_run(NO_TOTAL, products[i][v], scales[first_vector + v], false, is_large);
        } else {
            EACH_SUM (i, v)
                add_total(out + i * ACCUMULATOR_ROW_BYTES, first_vector + v,
                          (floats)end_run(totals[i][v], products[i][v], scales[first_vector + v],
                                          false, is_large),
                          a[i].scales[(uint64_t)word / CHUNK_WORDS - 1]);
        }
    }
    if (is_whole) {
        EACH_SUM (i, v)
            whole[i][v] = totals[i][v];
    }
}

#define TILE_OF(count)                                                                             \
    case count:                                                                                    \
        if ((count) <= MR && has_large_levels(work->scheme))                                       \
            multiply_tile(totals, work, w, first_row, first_vector, ahead, count, true);           \
        else if ((count) <= MR)                                                                    \
            multiply_tile(totals, work, w, first_row, first_vector, ahead, count, false);          \
        break;

static void multiply_rows(const struct window_work *work, const struct unpacked *w,
                          int64_t first_row, int64_t rows, int first_vector,
                          struct read_ahead *ahead)
{
    vector totals[MR][TILE_VECTORS];
    for (int64_t i = first_row; i < first_row + rows; i++)
        for (int at = 0; at < TILE_VECTORS * LANES; at += LINE_BYTES / WORD_BYTES)
            prefetch_line(work->accumulators + i * ACCUMULATOR_ROW_BYTES +
                              (first_vector * LANES + at) * WORD_BYTES,
                          PREFETCH_TO_L1);
    switch (rows) {
        TILE_OF(1) TILE_OF(2) TILE_OF(3) TILE_OF(4) TILE_OF(5) TILE_OF(6)
    }
    for (int v = 0; scheme_is_summed_whole(work->scheme) && v < TILE_VECTORS; v++)
        WITH_MINIMA_PAIRS(work->scheme, end_window, work, &w->scales,
                          (struct span){first_row, rows}, first_vector + v, (vector *)totals + v);
}

static void multiply_few(const struct kernel_call *call, struct unpacked *w)
{
    const struct format *format = call->site->a->weight->format;
    struct read_ahead ahead = read_ahead_start(call, call->rows * SUPER_BLOCKS);
    for (int64_t chunk = 0; chunk < call->chunks; chunk += WINDOW_CHUNKS) {
        const struct window_work work = window_work_at(call, chunk);
        ahead.at = work.stored;
        row_functions[format->dtype](&work, &w->scales, &ahead);
        add_minima(&work, &w->scales);
        if (rows_with_outliers(&work, 0)) {
            UNPACKERS[format->dtype](w, work.stored, (struct span){0, work.blocks});
            add_outliers(&work, w);
        }
    }
}

static void multiply_tiles(const struct kernel_call *call, struct unpacked *w)
{
    const amxgemm_dtype dtype = call->site->a->weight->format->dtype;
    const int64_t reading_tiles = smaller(call_tiles(call), READING_TILES);
    const int64_t runs = WINDOW_WORDS / run_words(scheme_of(dtype)) * PANEL_VECTORS / TILE_VECTORS;
    struct read_ahead ahead = read_ahead_start(call, reading_tiles * runs);
    for (int64_t chunk = 0; chunk < call->chunks; chunk += WINDOW_CHUNKS) {
        const struct window_work work = window_work_at(call, chunk);
        ahead.at = work.stored;
        UNPACKERS[dtype](w, work.stored, (struct span){0, work.blocks});
        for (int64_t row = 0; row < call->rows; row += call->mr)
            for (int v = 0; v < PANEL_VECTORS; v += TILE_VECTORS)
                multiply_rows(&work, w, row, smaller(call->mr, call->rows - row), v,
                              row < reading_tiles * call->mr ? &ahead : NULL);
        add_minima(&work, &w->scales);
        add_outliers(&work, w);
    }
}

static void multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    struct unpacked w;
    w.bias = bias_of(scheme_of(call->site->a->weight->format->dtype));
    w.gap = 0;
    begin_accumulators(call);
    if (call->rows <= FEW_ROWS)
        multiply_few(call, &w);
    else
        multiply_tiles(call, &w);
}

/* The fields of struct kernel that follow from this file. */
#define BLOCKS_VECTOR_FIELDS                                                                       \
    .multiply = multiply, .mr = MR, .row_unit = 1, .call_panels = 1, .kc = MAX_KC, .any_kc = true

#endif
