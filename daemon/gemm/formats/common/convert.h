/* The loop of a packer of A that converts each element by itself. */
#ifndef GEMM_FORMATS_COMMON_CONVERT_H
#define GEMM_FORMATS_COMMON_CONVERT_H

#include "daemon/gemm/packed_a.h"

/* An estimate: reading a line or two from a shared cache, and writing as much. */
#define CONVERT_CHUNK_CYCLES 12

/* Makes a chunk of words from as many elements of this type, at any alignment. */
typedef void convert_function(uint32_t *restrict words, const char *restrict from,
                              amxgemm_dtype dtype);

/* For a kernel with two planes: what one of them has of a word. */
typedef uint32_t split_function(uint32_t word, int plane);

static ALWAYS_INLINE void convert_chunk(char *to, const char *from, amxgemm_dtype dtype,
                                        convert_function *convert, split_function *split)
{
    uint32_t *planes = (uint32_t *)to;
    if (!split) {
        convert(planes, from, dtype);
        return;
    }
    uint32_t words[CHUNK_WORDS];
    convert(words, from, dtype);
    for (int i = 0; i < CHUNK_WORDS; i++) {
        planes[i] = split(words[i], 0);
        planes[CHUNK_WORDS + i] = split(words[i], 1);
    }
}

/* `split` is NULL for a kernel with one plane. Pass constants, so that both are inlined. */
static ALWAYS_INLINE void convert_slice(const struct a_slice *slice, convert_function *convert,
                                        split_function *split)
{
    const struct packed_weight *weight = slice->a->weight;
    const amxgemm_dtype dtype = slice->group->a_dtype;
    const int64_t chunk_bytes = weight->format->chunk_elements * number_bytes(dtype);
    const int64_t end =
        smaller(span_end(slice->chunks) * chunk_bytes, weight->k * number_bytes(dtype));
    const int64_t stride_bytes = slice->stride_bytes;
    const char *source = slice->source;

    char *to = slice->to;
    int64_t at = slice->chunks.first * chunk_bytes;
    for (; at + chunk_bytes <= end; at += chunk_bytes, to += stride_bytes)
        convert_chunk(to, source + at, dtype, convert, split);
    if (at < end) {
        char padded[2 * CHUNK_BYTES] = {0}; /* no element is more than halved */
        convert_chunk(to, memcpy(padded, source + at, end - at), dtype, convert, split);
    }
}

#endif
