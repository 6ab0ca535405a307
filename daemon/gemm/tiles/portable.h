/* The kernel contract in plain C, one row at a time. Before including this file, a kernel defines
 * `lane`, the type of an accumulator, and multiply_add(sum, a, w) on one word of each operand; and
 * W_WORD, if the weight's is not uint32_t. With PLANES of 2, it also defines unpack as in vector.h.
 */
#ifndef GEMM_TILES_PORTABLE_H
#define GEMM_TILES_PORTABLE_H

#include "daemon/gemm/tiles/tile.h"

#define MR 4

#ifndef W_WORD
#define W_WORD uint32_t
#endif

#ifndef PLANES
#define PLANES 1
#define unpack(w, plane) (w)
#endif

#define A_CHUNK_WORDS (PLANES * CHUNK_WORDS)

static void multiply_row(const struct kernel_call *call, const uint32_t *a, int64_t mr, lane *out)
{
    lane acc[NR] = {0};
    const W_WORD *w = (const W_WORD *)call->w;
    for (int64_t chunk = 0; chunk < call->chunks; chunk++, a += mr * A_CHUNK_WORDS)
        for (int word = 0; word < CHUNK_WORDS; word++, w += NR)
            for (int plane = 0; plane < PLANES; plane++)
                for (int column = 0; column < NR; column++)
                    acc[column] = multiply_add(acc[column], a[plane * CHUNK_WORDS + word],
                                               unpack(w[column], plane));

    for (int column = 0; column < NR; column++)
        out[column] = call->accumulate ? out[column] + acc[column] : acc[column];
}

static void portable_tile_multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    assert(!call_has_strides(call));

    for (int64_t first = 0; first < call->rows; first += call->mr) {
        const uint32_t *tile = (const uint32_t *)call->a + first * call->chunks * A_CHUNK_WORDS;
        int64_t rows = smaller(call->mr, call->rows - first);
        for (int64_t row = 0; row < rows; row++)
            multiply_row(call, tile + row * A_CHUNK_WORDS, rows,
                         (lane *)(call->accumulators + (first + row) * ACCUMULATOR_ROW_BYTES));
    }
}

/* The fields of struct kernel that follow from this file. */
#define PORTABLE_TILE_FIELDS                                                                       \
    .multiply = portable_tile_multiply, .isa = ISA_PORTABLE, .mr = MR, .row_unit = 1,              \
    .call_panels = 1, .planes = PLANES

#endif
