/* The scaled kernel in plain C, one row at a time, for the BITS of the including file. */
#ifndef GEMM_KERNELS_SCALED_PORTABLE_TILE_H
#define GEMM_KERNELS_SCALED_PORTABLE_TILE_H

#define W_OFFSET (BITS == 4 ? NIBBLE_OFFSET : 0)

#include "daemon/gemm/kernels/scaled.h"

#define ROW_WORDS (2 * CHUNK_WORDS) /* of a chunk of A, which has two planes */

static void multiply_word(int32_t *restrict products, const uint32_t *a, const char *panel,
                          int64_t word)
{
    const uint32_t *words = (const uint32_t *)panel + word * BITS / 8 * PANEL_COLUMNS;
    for (int column = 0; column < PANEL_COLUMNS; column++) {
        uint32_t w = BITS == 4 ? words[column] >> word % 2 * 4 & LOW_NIBBLES : words[column];
        for (int i = 0; i < 4; i++)
            products[column] +=
                (int16_t)((int16_t)(a[i % 2 * CHUNK_WORDS] >> i / 2 * 16) * (int8_t)(w >> 8 * i));
    }
}

static void multiply_row(const struct kernel_call *call, const uint32_t *a, int64_t tile_rows,
                         int64_t row)
{
    const int64_t words = call->chunks * CHUNK_WORDS;
    for (int64_t step = 0, word = 0; word < words; step++) {
        int32_t products[PANEL_COLUMNS] = {0};
        for (int64_t end = smaller(word + call->steps.words, words); word < end; word++)
            multiply_word(products,
                          a + word / CHUNK_WORDS * tile_rows * ROW_WORDS + word % CHUNK_WORDS,
                          call->w, word);
        add_step(call, step, row, 1, products);
    }
}

static void scaled_portable_multiply(const struct kernel_call *call)
{
    begin_sums(call, 0, call->rows);
    for (int64_t first = 0; first < call->rows; first += call->tile_rows) {
        const uint32_t *tile = (const uint32_t *)call->a + first * call->chunks * ROW_WORDS;
        int64_t rows = smaller(call->tile_rows, call->rows - first);
        for (int64_t row = 0; row < rows; row++)
            multiply_row(call, tile + row * ROW_WORDS, rows, first + row);
    }
}

#define SCALED_PORTABLE_TILE_FIELDS                                                                \
    SCALED_FIELDS, .add_outlier = add_outlier, .multiply = scaled_portable_multiply,               \
                   .isa = ISA_PORTABLE, .tile_rows = 4, .row_unit = 1, .call_panels = 1,           \
                   .segment_chunks = 16, .planes = 2, .row_cycles = 1024

#endif
