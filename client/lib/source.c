/* Copies channels, and transposes them in pieces that are long enough both ways to stream. */
#include "client/lib/source.h"

#include <emmintrin.h>
#include <stdbool.h>

#define PATCH_CHANNELS INT64_C(256)
#define VECTOR_BYTES INT64_C(16)
#define LINE_BYTES INT64_C(64)
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* A rectangle of the weight, and where its channels go. */
struct patch {
    int64_t first_channel, channels;
    int64_t first_input, inputs;
    char *out;
    int64_t out_stride_bytes;
};

static int64_t at_most(int64_t value, int64_t limit)
{
    return value < limit ? value : limit;
}

static ALWAYS_INLINE void interleave(__m128i out[2], __m128i a, __m128i b, const int64_t size)
{
    out[0] = size == 1   ? _mm_unpacklo_epi8(a, b)
             : size == 2 ? _mm_unpacklo_epi16(a, b)
                         : _mm_unpacklo_epi32(a, b);
    out[1] = size == 1   ? _mm_unpackhi_epi8(a, b)
             : size == 2 ? _mm_unpackhi_epi16(a, b)
                         : _mm_unpackhi_epi32(a, b);
}

/* Transposes a square one vector wide. Interleaving the top half of the rows with the bottom half
 * rotates each element's index by one bit, so doing it log2(side) times swaps row and column. */
static ALWAYS_INLINE void transpose_square(char *to, int64_t to_stride, const char *from,
                                           int64_t from_stride, const int64_t size)
{
    const int64_t side = VECTOR_BYTES / size;
    __m128i rows[VECTOR_BYTES];
    for (int64_t i = 0; i < side; i++)
        rows[i] = _mm_loadu_si128((const __m128i_u *)(from + i * from_stride));
#pragma GCC unroll 4
    for (int64_t rotated = 1; rotated < side; rotated *= 2) {
        __m128i next[VECTOR_BYTES];
        for (int64_t i = 0; i < side / 2; i++)
            interleave(&next[2 * i], rows[i], rows[i + side / 2], size);
        for (int64_t i = 0; i < side; i++)
            rows[i] = next[i];
    }
    for (int64_t i = 0; i < side; i++)
        _mm_storeu_si128((__m128i_u *)(to + i * to_stride), rows[i]);
}

/* Transposes up to a cache line's worth of inputs, for up to PATCH_CHANNELS. It gathers their rows
 * first: read in place, rows a multiple of 4 KiB apart would all fight for the same cache sets. */
static ALWAYS_INLINE void transpose_slice(const struct source *source, const struct patch *slice,
                                          const int64_t size)
{
    const int64_t side = VECTOR_BYTES / size;
    const int64_t depth = LINE_BYTES / size;
    const int64_t stride = PATCH_CHANNELS * size + LINE_BYTES;
    char rows[LINE_BYTES * (PATCH_CHANNELS + LINE_BYTES)];
    const char *from =
        source->data + slice->first_input * source->stride_bytes + slice->first_channel * size;
    for (int64_t i = 0; i < slice->inputs; i++)
        memcpy(rows + i * stride, from + i * source->stride_bytes, slice->channels * size);

    char *to = slice->out;
    const int64_t to_stride = slice->out_stride_bytes;
    bool more_follow = slice->first_input + 2 * depth <= source->k;
    int64_t j = 0;
    for (; slice->inputs == depth && j + side <= slice->channels; j += side) {
        /* The next slice's rows are too short and far apart for the hardware to foresee. */
        for (int64_t i = depth + j % depth; more_follow && i < depth + j % depth + side; i++)
            __builtin_prefetch(from + i * source->stride_bytes + j / depth * LINE_BYTES, 0, 2);
        for (int64_t i = 0; i < depth; i += side)
            transpose_square(to + j * to_stride + i * size, to_stride, rows + i * stride + j * size,
                             stride, size);
    }
    for (; j < slice->channels; j++)
        for (int64_t i = 0; i < slice->inputs; i++)
            memcpy(to + j * to_stride + i * size, rows + i * stride + j * size, size);
}

static ALWAYS_INLINE void transpose_patch(const struct source *source, const struct patch *patch,
                                          const int64_t size)
{
    struct patch slice = *patch;
    for (int64_t done = 0; done < patch->inputs; done += slice.inputs) {
        slice.first_input = patch->first_input + done;
        slice.inputs = at_most(patch->inputs - done, LINE_BYTES / size);
        slice.out = patch->out + done * size;
        transpose_slice(source, &slice, size);
    }
}

/* The spare nibble of an odd k is cleared, so that it is no part of the content. */
static void copy_nibbles(const struct source *source, int64_t first, int64_t count, uint8_t *out)
{
    const uint8_t *data = (const uint8_t *)source->data;
    const int64_t row_bytes = source->row_bytes;
    if (source->layout == AMXGEMM_NK) {
        for (int64_t j = 0; j < count; j++, out += row_bytes) {
            memcpy(out, data + (first + j) * source->stride_bytes, row_bytes);
            out[row_bytes - 1] &= source->k % 2 ? 0x0F : 0xFF;
        }
        return;
    }
    memset(out, 0, count * row_bytes);
    for (int64_t start = 0; start < source->k; start += 2 * LINE_BYTES)
        for (int64_t j = first; j < first + count; j++)
            for (int64_t i = start; i < at_most(start + 2 * LINE_BYTES, source->k); i++)
                out[(j - first) * row_bytes + i / 2] |=
                    (data[i * source->stride_bytes + j / 2] >> j % 2 * 4 & 0x0F) << i % 2 * 4;
}

void source_copy_channels(const struct source *source, int64_t first, int64_t count, char *out)
{
    const int64_t row_bytes = source->row_bytes;
    if (source->dtype == AMXGEMM_S4) {
        copy_nibbles(source, first, count, (uint8_t *)out);
        return;
    }
    if (source_is_dense(source)) {
        memcpy(out, source->data + first * row_bytes, count * row_bytes);
        return;
    }
    if (source->layout == AMXGEMM_NK) {
        for (int64_t j = 0; j < count; j++)
            memcpy(out + j * row_bytes, source->data + (first + j) * source->stride_bytes,
                   row_bytes);
        return;
    }
    for (int64_t done = 0; done < count; done += PATCH_CHANNELS) {
        struct patch patch = {
            .first_channel = first + done,
            .channels = at_most(count - done, PATCH_CHANNELS),
            .inputs = source->k,
            .out = out + done * row_bytes,
            .out_stride_bytes = row_bytes,
        };
        if (number_bytes(source->dtype) == 1)
            transpose_patch(source, &patch, 1);
        else if (number_bytes(source->dtype) == 2)
            transpose_patch(source, &patch, 2);
        else
            transpose_patch(source, &patch, 4);
    }
}
