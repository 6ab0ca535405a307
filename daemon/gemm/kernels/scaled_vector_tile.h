/* The register tile of the scaled vector kernels. Integer products stay in registers for a step,
 * and are then scaled into the sums, which stay in L1.
 *
 * Before including this file, a kernel defines what registers.h and scaled.h need, and
 *
 *     unpack(w, part)   of a loaded vector: for s8 one plane, and for s4 one of its two words
 *     multiply_add(products, a, w)
 *     widen(products)   as a macro, if its products are 16 bits wide and hold only one beat */
#ifndef GEMM_KERNELS_SCALED_VECTOR_TILE_H
#define GEMM_KERNELS_SCALED_VECTOR_TILE_H

#define CALL_PANELS 1

#include "daemon/gemm/kernels/registers.h"
#include "daemon/gemm/kernels/scaled.h"

#define LOAD_WORDS (8 / BITS)
#define PARTS (PLANES * LOAD_WORDS)
#define PART_BYTES (BITS == 4 ? WORD_BYTES : CHUNK_BYTES) /* from the A of one part to the next */

typedef float floats __attribute__((vector_size(sizeof(vector)), aligned(4), may_alias));

static ALWAYS_INLINE floats load_zero_points(const int8_t *from)
{
#ifdef __AVX512F__
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i_u *)from)));
#else
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
#endif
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

/* A beat is half of a round, and asks for half of the rows of a later chunk of A. */
static ALWAYS_INLINE void prefetch_for_beat(const struct tile *tile, struct fetcher *fetcher,
                                            int64_t beat, const int rows)
{
    for (int turn = 0; turn < FETCH_TURNS / 2; turn++)
        fetcher_take_planned_turn(fetcher);
    if (beat % 2)
        fetcher_end_round(fetcher);
    const char *a = tile->a + (beat + 2 * CHUNKS_AHEAD) * rows * PLANES * CHUNK_BYTES / 2;
    UNROLLED
    for (int line = 0; 2 * line < rows * PLANES; line++)
        fetch_line(a + line * CHUNK_BYTES, FETCH_TO_L1);
}

static ALWAYS_INLINE void multiply_words(vector products[][WIDE_VECTORS], const struct tile *tile,
                                         const char *w, int64_t beat, const int rows,
                                         const int vectors)
{
    const char *chunk = tile->a + beat / 2 * rows * PLANES * CHUNK_BYTES;
    const int64_t first = beat % 2 * BEAT_WORDS;
#pragma GCC unroll 4
    for (int64_t word = 0; word < BEAT_WORDS; word += LOAD_WORDS, w += PANEL_WORD_BYTES)
        multiply_load(products, chunk + (first + word) * WORD_BYTES, w, rows, vectors);
}

static ALWAYS_INLINE void multiply_beat(vector products[][WIDE_VECTORS], const struct tile *tile,
                                        const char *w, int64_t beat, const int rows,
                                        const int vectors)
{
#ifdef widen
    vector narrow[TILE_ROWS][WIDE_VECTORS];
    clear(narrow, rows, vectors);
    multiply_words(narrow, tile, w, beat, rows, vectors);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            products[row][v] += widen(narrow[row][v]);
    }
#else
    multiply_words(products, tile, w, beat, rows, vectors);
#endif
}

static ALWAYS_INLINE void scale_products(const struct kernel_call *call, const struct tile *tile,
                                         vector products[][WIDE_VECTORS], int64_t step,
                                         int64_t offset, const int rows, const int vectors)
{
    const struct scale_record *record = take_record(call, step);
    const struct step_factors *const factors =
        call->steps.factors + tile->first_row * call->steps.factors_per_row + step;
    const int64_t factors_per_row = call->steps.factors_per_row;
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        int64_t column = (offset + v * VECTOR_BYTES) / WORD_BYTES;
        floats scales = *(const floats *)&record->scales[column];
        floats zero_points = load_zero_points(&record->zero_points[column]);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            floats *sum = (floats *)(tile->out + row * SUMS_STRIDE_BYTES + column * WORD_BYTES);
            *sum = ADD_STEP(*sum, __builtin_convertvector(products[row][v], floats), zero_points,
                            scales, factors[row * factors_per_row]);
        }
    }
}

static ALWAYS_INLINE void multiply_pass(const struct kernel_call *call, const struct tile *tile,
                                        struct fetcher *fetcher, int64_t offset, const int rows,
                                        const int vectors)
{
    if (offset == 0)
        begin_sums(call, tile->first_row, rows);
    const int64_t beats = 2 * call->chunks;
    const char *w = call->w + offset;
    for (int64_t step = 0, beat = 0; beat < beats; step++) {
        vector products[TILE_ROWS][WIDE_VECTORS];
        clear(products, rows, vectors);
        int64_t end = smaller(beat + call->steps.words / BEAT_WORDS, beats);
        do {
            prefetch_for_beat(tile, fetcher, beat, rows);
            multiply_beat(products, tile, w, beat, rows, vectors);
            w += BEAT_BYTES;
        } while (++beat < end);
        scale_products(call, tile, products, step, offset, rows, vectors);
    }
}

#define SCALED_VECTOR_TILE_FIELDS                                                                  \
    SCALED_FIELDS, REGISTER_TILE_FIELDS, .add_outlier = add_outlier,                               \
                                         .segment_chunks = KERNEL_MAX_SEGMENT_CHUNKS

#endif
