/* The register tile of the scaled vector kernels. Integer products stay in registers for a step,
 * and are then scaled into the accumulators, which stay in L1.
 *
 * Before including this file, a kernel defines what registers.h and scaled.h need, and
 *
 *     unpack(w, part)   of a loaded vector: one plane of it, or one of its W_PARTS words
 *     MULTIPLY_ADD      an instruction that takes the weight unsigned; or else a function,
 *                       multiply_add(products, a, w)
 *     widen(products)   as a macro, if its products are 16 bits wide and hold only half a chunk */
#ifndef GEMM_TILES_SCALED_VECTOR_H
#define GEMM_TILES_SCALED_VECTOR_H

#define CALL_PANELS 1

#include "daemon/gemm/tiles/registers.h"
#include "daemon/gemm/tiles/scaled.h"

#define PARTS (PLANES * W_PARTS)
#define PART_BYTES                                                                                 \
    (W_PARTS > 1 ? WORD_BYTES : CHUNK_BYTES) /* from the A of one part to the next                 \
                                              */

typedef float floats __attribute__((vector_size(sizeof(vector)), aligned(4), may_alias));

#ifdef MULTIPLY_ADD
static ALWAYS_INLINE vector multiply_add(vector products, vector a, vector w)
{
    __asm__(MULTIPLY_ADD " %2, %1, %0" : "+v"(products) : "v"(w), "v"(a));
    return products;
}
#endif

static ALWAYS_INLINE floats load_zero_points(const int8_t *from)
{
    return SIMD(cvtepi32_ps)(SIMD(cvtepi8_epi32)(LOAD_QUARTER_VECTOR(from)));
}

/* The empty statement keeps GCC from regrouping the additions, and running out of registers. */
static ALWAYS_INLINE void multiply_load(vector products[][WIDE_VECTORS], const char *a,
                                        const char *w, const int rows, const int vectors)
{
    UNROLLED
    for (int part = 0; part < PARTS; part++) {
        vector columns[WIDE_VECTORS];
        UNROLLED
        for (int v = 0; v < vectors; v++)
            columns[v] = unpack(load(w + v * VECTOR_BYTES), part);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vector word = broadcast(a + row * PLANES * CHUNK_BYTES + part * PART_BYTES);
            UNROLLED
            for (int v = 0; v < vectors; v++) {
                vector sum = multiply_add(products[row][v], word, columns[v]);
                __asm__("" : "+v"(sum));
                products[row][v] = sum;
            }
        }
    }
}

/* Each 32 elements of K issue half of a chunk's prefetches, of the weight and of a later A. */
static ALWAYS_INLINE void prefetch_for_half(const struct tile *tile, struct prefetcher *prefetcher,
                                            int64_t half, const int rows)
{
    for (int quarter = 0; quarter < QUARTERS / 2; quarter++)
        prefetch_quarter(prefetcher);
    if (half % 2)
        prefetch_end_chunk(prefetcher);
    const char *a = tile->a + (half + 2 * CHUNKS_AHEAD) * rows * PLANES * CHUNK_BYTES / 2;
    UNROLLED
    for (int line = 0; 2 * line < rows * PLANES; line++)
        prefetch_line(a + line * CHUNK_BYTES, PREFETCH_TO_L1);
}

static ALWAYS_INLINE void multiply_words(vector products[][WIDE_VECTORS], const struct tile *tile,
                                         const char *w, int64_t half, const int rows,
                                         const int vectors)
{
    const char *chunk = tile->a + half / 2 * rows * PLANES * CHUNK_BYTES;
    const int64_t first = half % 2 * HALF_WORDS;
#pragma GCC unroll 4
    for (int64_t word = 0; word < HALF_WORDS; word += W_PARTS, w += PANEL_WORD_BYTES)
        multiply_load(products, chunk + (first + word) * WORD_BYTES, w, rows, vectors);
}

static ALWAYS_INLINE void multiply_half(vector products[][WIDE_VECTORS], const struct tile *tile,
                                        const char *w, int64_t half, const int rows,
                                        const int vectors)
{
#ifdef widen
    vector narrow[MR][WIDE_VECTORS];
    clear(narrow, rows, vectors);
    multiply_words(narrow, tile, w, half, rows, vectors);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            products[row][v] += widen(narrow[row][v]);
    }
#else
    multiply_words(products, tile, w, half, rows, vectors);
#endif
}

static ALWAYS_INLINE void scale_products(const struct kernel_call *call, const struct tile *tile,
                                         vector products[][WIDE_VECTORS], int64_t step,
                                         int64_t offset, const int rows, const int vectors)
{
    const struct scale_record *record = take_record(call, step);
    const struct step_factors *const factors = factors_of(call, tile->first_row, step);
    const int64_t factors_per_row = call->steps.factors_per_row;
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        int64_t column = (offset + v * VECTOR_BYTES) / WORD_BYTES;
        floats scales = *(const floats *)&record->scales[column];
        floats zero_points = load_zero_points(&record->zero_points[column]);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            floats *sum = (floats *)(tile->out + row * ACCUMULATOR_ROW_BYTES + column * WORD_BYTES);
            *sum = ADD_STEP(*sum, __builtin_convertvector(products[row][v], floats), zero_points,
                            scales, factors[row * factors_per_row]);
        }
    }
}

static ALWAYS_INLINE void multiply_subtile(const struct kernel_call *call, const struct tile *tile,
                                           struct prefetcher *prefetcher, int64_t offset,
                                           const int rows, const int vectors)
{
    if (offset == 0)
        begin_accumulators(call, tile->first_row, rows);
    const int64_t halves = 2 * call->chunks;
    const char *w = call->w + offset;
    for (int64_t step = 0, half = 0; half < halves; step++) {
        vector products[MR][WIDE_VECTORS];
        clear(products, rows, vectors);
        int64_t end = smaller(half + call->steps.words / HALF_WORDS, halves);
        do {
            prefetch_for_half(tile, prefetcher, half, rows);
            multiply_half(products, tile, w, half, rows, vectors);
            w += HALF_BYTES;
        } while (++half < end);
        scale_products(call, tile, products, step, offset, rows, vectors);
    }
}

#define SCALED_VECTOR_TILE_FIELDS                                                                  \
    REGISTER_TILE_FIELDS, .finish_row = add_outliers, .kc = MAX_KC, .any_kc = true,                \
                          .step_cycles = 8 * 512 / VECTOR_BITS

#endif
