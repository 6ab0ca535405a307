/* The register tile of the unscaled vector kernels. For each word of K it loads the panel's columns
 * and, row by row, broadcasts A's word against them:
 *
 *     acc[row][v]   rows x vectors registers, live for the whole slice
 *     w[v]          `vectors` registers, this word of the panel
 *     a             one register, this word of one row in every lane
 *
 * Before including this file, a kernel defines what simd.h needs, and
 *
 *     MR, PLANES        as in struct kernel
 *     MULTIPLY_ADD      the instruction's name; or else a function, multiply_add(acc, a, w)
 *     unpack(w, plane)  with two planes: the part of the weight's words that meets that plane of A
 *     load_halves(w)    for a weight of half the width: a vector of it, widened
 */
#ifndef GEMM_TILES_VECTOR_H
#define GEMM_TILES_VECTOR_H

#define CALL_PANELS (WIDE_VECTORS / PANEL_VECTORS)

#include "daemon/gemm/tiles/registers.h"

#if PLANES == 1
#define unpack(w, plane) (w)
#endif

#ifdef load_halves
#define load_columns load_halves
#define NARROWING 2
#else
#define load_columns load
#define NARROWING 1
#endif

/* From an intrinsic, GCC 12 moves the accumulators from register to register, once for every four.
 */
#ifdef MULTIPLY_ADD
static ALWAYS_INLINE vector multiply_add(vector acc, vector a, vector w)
{
    __asm__(MULTIPLY_ADD " %2, %1, %0" : "+v"(acc) : "v"(a), "v"(w));
    return acc;
}
#endif

/* An address is a register plus 0, 1 or 2 times another, so one pointer serves three rows of A. */
#define POINTER_ROWS 3

/* Where a subtile has come to in its operands. */
struct cursor {
    const char *a[MR / POINTER_ROWS];
    int64_t a_row_bytes;
    const char *w[CALL_PANELS];
};

static ALWAYS_INLINE void assert_suits(const struct kernel_call *call)
{
    assert(call->kernel->planes == 1 || !call->a_stride_bytes);
    assert(call->accumulate || !call->initial);
}

static ALWAYS_INLINE struct cursor cursor_on_a(const struct tile *tile, const int rows)
{
    struct cursor cursor = {.a_row_bytes = tile->a_row_bytes};
    UNROLLED
    for (int i = 0; i * POINTER_ROWS < rows; i++)
        cursor.a[i] = tile->a + i * POINTER_ROWS * tile->a_row_bytes;
    return cursor;
}

/* The empty statement stops GCC from spending a register on an offset for each row. */
static ALWAYS_INLINE void advance(struct cursor *cursor, int64_t a_bytes, int64_t w_bytes,
                                  const int rows, const int vectors)
{
    UNROLLED
    for (int i = 0; i * POINTER_ROWS < rows; i++) {
        const char *a = cursor->a[i] + a_bytes;
        if (PLANES == 1)
            __asm__("" : "+r"(a));
        cursor->a[i] = a;
    }
    UNROLLED
    for (int i = 0; i * PANEL_VECTORS < vectors; i++)
        cursor->w[i] += w_bytes;
}

/* Plain rows are prefetched a tile ahead. */
static ALWAYS_INLINE int64_t a_ahead_bytes(const struct kernel_call *call, const struct tile *tile)
{
    return call->a_stride_bytes ? call->mr * call->a_stride_bytes
                                : CHUNKS_AHEAD * tile->a_chunk_bytes;
}

/* For one of the rows of each pointer. */
static ALWAYS_INLINE void prefetch_a(const struct cursor *cursor, int64_t ahead_bytes,
                                     const int rows)
{
    UNROLLED
    for (int i = 0; i * POINTER_ROWS < rows; i++) {
        UNROLLED
        for (int plane = 0; plane < PLANES; plane++)
            prefetch_line(cursor->a[i] + ahead_bytes + plane * CHUNK_BYTES, PREFETCH_TO_L1);
    }
}

static ALWAYS_INLINE void prefetch_rows(const char *first, int64_t row_bytes, const int rows,
                                        const int vectors)
{
    UNROLLED
    for (int row = 0; row < rows; row++, first += row_bytes) {
        UNROLLED
        for (int64_t at = 0; at < vectors * VECTOR_BYTES; at += LINE_BYTES)
            prefetch_line(first + at, PREFETCH_TO_L1);
    }
}

static ALWAYS_INLINE void multiply_columns(vector acc[][WIDE_VECTORS], const struct cursor *cursor,
                                           const int64_t word, const vector *w, const int rows,
                                           const int vectors)
{
    UNROLLED
    for (int plane = 0; plane < PLANES; plane++) {
        vector columns[WIDE_VECTORS];
        UNROLLED
        for (int v = 0; v < vectors; v++)
            columns[v] = unpack(w[v], plane);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vector a =
                broadcast(cursor->a[row / POINTER_ROWS] + row % POINTER_ROWS * cursor->a_row_bytes +
                          plane * CHUNK_BYTES + word * WORD_BYTES);
            UNROLLED
            for (int v = 0; v < vectors; v++)
                acc[row][v] = multiply_add(acc[row][v], a, columns[v]);
        }
    }
}

static ALWAYS_INLINE void multiply_word(vector acc[][WIDE_VECTORS], const struct cursor *cursor,
                                        const int64_t word, const int rows, const int vectors)
{
    vector w[WIDE_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        int64_t at = word * PANEL_WORD_BYTES + v % PANEL_VECTORS * VECTOR_BYTES;
        vector columns = load_columns(cursor->w[v / PANEL_VECTORS] + at / NARROWING);
        __asm__("" : "+v"(columns)); /* or GCC loads it again for each row */
        w[v] = columns;
    }
    multiply_columns(acc, cursor, word, w, rows, vectors);
}

/* Of two NaNs the first wins, so the compiler must not choose their order subtile by subtile. */
static ALWAYS_INLINE vector add(vector earlier, vector sum)
{
    if (!_Generic((lane)0, float : true, default : false))
        return earlier + sum;
    __asm__("vaddps %0, %1, %0" : "+v"(sum) : "v"(earlier));
    return sum;
}

/* A row's vectors start `offset` bytes across the accumulators, and are `pitch` apart. */
static ALWAYS_INLINE void store_accumulators(const struct kernel_call *call,
                                             const struct tile *tile, int64_t offset,
                                             const int64_t pitch, vector acc[][WIDE_VECTORS],
                                             const int rows, const int vectors)
{
    const char *earlier = tile->earlier + offset;
    if (call->accumulate) {
        UNROLLED
        for (int row = 0; row < rows; row++, earlier += tile->earlier_row_bytes) {
            UNROLLED
            for (int v = 0; v < vectors; v++)
                acc[row][v] = add(load(earlier + v * pitch), acc[row][v]);
        }
    }
    char *out = tile->out + offset;
    UNROLLED
    for (int row = 0; row < rows; row++, out += tile->out_row_bytes) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            store(out + v * pitch, acc[row][v]);
    }
}

static ALWAYS_INLINE void multiply_subtile(const struct kernel_call *call, const struct tile *tile,
                                           struct prefetcher *prefetcher, int64_t offset,
                                           const int rows, const int vectors)
{
    vector acc[MR][WIDE_VECTORS];
    clear(acc, rows, vectors);
    if (call->accumulate && call->c)
        prefetch_rows(tile->earlier + offset, tile->earlier_row_bytes, rows, vectors);
    prefetch_rows(tile->out + offset, tile->out_row_bytes, rows, vectors);

    struct cursor cursor = cursor_on_a(tile, rows);
    UNROLLED
    for (int i = 0; i * PANEL_VECTORS < vectors; i++)
        cursor.w[i] = call->w + (offset / PANEL_WORD_BYTES + i) * call->panel_stride_bytes +
                      offset % PANEL_WORD_BYTES / NARROWING;

    const int64_t ahead_bytes = a_ahead_bytes(call, tile);
    for (int64_t chunk = call->chunks; chunk > 0; chunk--) {
#pragma GCC unroll 1
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            prefetch_quarter(prefetcher);
            prefetch_a(&cursor, ahead_bytes + quarter * cursor.a_row_bytes, rows);
            UNROLLED
            for (int word = 0; word < QUARTER_WORDS; word++)
                multiply_word(acc, &cursor, word, rows, vectors);
            advance(&cursor, QUARTER_WORDS * WORD_BYTES,
                    QUARTER_WORDS * PANEL_WORD_BYTES / NARROWING, rows, vectors);
        }
        prefetch_end_chunk(prefetcher);
        advance(&cursor, tile->a_chunk_bytes - CHUNK_BYTES, 0, rows, vectors);
    }
    store_accumulators(call, tile, offset, VECTOR_BYTES, acc, rows, vectors);
}

#define VECTOR_TILE_FIELDS REGISTER_TILE_FIELDS, .in_order_rows = WIDE_ROWS, .takes_strides = true

#endif
