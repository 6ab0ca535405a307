/* The scaled kernel in plain C, one row at a time. It needs what scaled.h does. */
#ifndef GEMM_TILES_SCALED_PORTABLE_H
#define GEMM_TILES_SCALED_PORTABLE_H

#include "daemon/gemm/tiles/scaled.h"

#define MR 4
#define ROW_WORDS (2 * CHUNK_WORDS) /* of a chunk of A, which has two planes */

static void multiply_word(int32_t *restrict products, const uint32_t *a, const char *panel,
                          int64_t word)
{
    const uint32_t *words = (const uint32_t *)panel + word / W_PARTS * NR;
    for (int column = 0; column < NR; column++) {
        uint32_t w = UNPACK_LEVELS(words[column], word % W_PARTS);
        for (int i = 0; i < 4; i++)
            products[column] +=
                (int16_t)((int16_t)(a[i % 2 * CHUNK_WORDS] >> i / 2 * 16) * (int8_t)(w >> 8 * i));
    }
}

static void multiply_row(const struct kernel_call *call, const uint32_t *a, int64_t mr, int64_t row)
{
    const int64_t words = call->chunks * CHUNK_WORDS;
    for (int64_t step = 0, word = 0; word < words; step++) {
        int32_t products[NR] = {0};
        for (int64_t end = smaller(word + call->steps.words, words); word < end; word++)
            multiply_word(products, a + word / CHUNK_WORDS * mr * ROW_WORDS + word % CHUNK_WORDS,
                          call->w, word);
        add_step(call, step, row, 1, products);
    }
}

static void scaled_portable_multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    assert_suits(call);

    begin_accumulators(call, 0, call->rows);
    for (int64_t first = 0; first < call->rows; first += call->mr) {
        const uint32_t *tile = (const uint32_t *)call->a + first * call->chunks * ROW_WORDS;
        int64_t rows = smaller(call->mr, call->rows - first);
        for (int64_t row = 0; row < rows; row++)
            multiply_row(call, tile + row * ROW_WORDS, rows, first + row);
    }
}

#define SCALED_PORTABLE_TILE_FIELDS                                                                \
    .multiply = scaled_portable_multiply, .finish_row = add_outliers, .isa = ISA_PORTABLE,         \
    .mr = MR, .row_unit = 1, .call_panels = 1, .kc = 16, .any_kc = true, .planes = 2,              \
    .row_cycles = 1024

#endif
