/* Transposes four bytes at a time, a chunk of each channel after another. */
#include "daemon/gemm/formats/common/transpose.h"

#include <xmmintrin.h>

enum {
    SQUARE = 4 /* channels and words in one SSE transposition */
};

static void transpose_square(char *to, const char *from, int64_t stride_bytes)
{
    __m128 rows[SQUARE];
    for (int i = 0; i < SQUARE; i++)
        memcpy(&rows[i], from + i * stride_bytes, sizeof rows[i]);
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    for (int i = 0; i < SQUARE; i++)
        memcpy(to + i * PANEL_WORD_BYTES, &rows[i], sizeof rows[i]);
}

/* Packs up to one chunk, `bytes` long, of each of `channels` rows. */
static void pack_chunk(char *to, const char *from, int64_t stride_bytes, int64_t channels,
                       int64_t bytes)
{
    int64_t channel = 0;
    for (; bytes == CHUNK_BYTES && channel + SQUARE <= channels; channel += SQUARE)
        for (int64_t word = 0; word < CHUNK_WORDS; word += SQUARE)
            transpose_square(to + word * PANEL_WORD_BYTES + channel * WORD_BYTES,
                             from + channel * stride_bytes + word * WORD_BYTES, stride_bytes);

    for (; channel < channels; channel++)
        for (int64_t at = 0; at < bytes; at += WORD_BYTES)
            memcpy(to + at * NR + channel * WORD_BYTES, from + channel * stride_bytes + at,
                   smaller(WORD_BYTES, bytes - at));
}

void transpose_portion(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    char *to = packed_weight_panel(weight, portion->panel) + portion->columns.first * WORD_BYTES;
    int64_t row_bytes = number_row_bytes(weight->format->dtype, weight->k);
    for (int64_t at = 0; at < row_bytes; at += CHUNK_BYTES)
        pack_chunk(to + at * NR, portion->from + at, portion->stride_bytes, portion->columns.count,
                   smaller(CHUNK_BYTES, row_bytes - at));
}

void transpose_and_rearrange(const struct portion *portion, rearrange_function *rearrange)
{
    const struct packed_weight *weight = portion->weight;
    char *to = packed_weight_panel(weight, portion->panel);
    int64_t row_bytes = number_row_bytes(weight->format->dtype, weight->k);
    for (int64_t at = 0; at < row_bytes; at += CHUNK_BYTES) {
        int64_t bytes = smaller(CHUNK_BYTES, row_bytes - at);
        uint32_t words[CHUNK_WORDS][NR] = {0};
        pack_chunk((char *)words, portion->from + at, portion->stride_bytes, portion->columns.count,
                   bytes);
        for (int64_t word = 0; word * WORD_BYTES < bytes; word++)
            rearrange(to + at * NR + word * PANEL_WORD_BYTES, words[word], portion->columns);
    }
}
