/* What packers of A share: finding the elements, and converting each by itself. */
#ifndef GEMM_FORMATS_COMMON_CONVERT_H
#define GEMM_FORMATS_COMMON_CONVERT_H

#include "daemon/gemm/packed_a.h"

/* An estimate: reading a line or two from a shared cache, and writing as much. */
#define CONVERT_CHUNK_CYCLES 12

/* Defines a packer's `pack` to run an inline function, compiled for the vectors of the kernel. */
#define WITH_THE_KERNELS_VECTORS(name, function)                                                   \
    __attribute__((target("avx512f"))) static void name##_avx512f(const struct a_slice *slice)     \
    {                                                                                              \
        function(slice);                                                                           \
    }                                                                                              \
    __attribute__((target("avx2"))) static void name##_avx2(const struct a_slice *slice)           \
    {                                                                                              \
        function(slice);                                                                           \
    }                                                                                              \
    static void name(const struct a_slice *slice)                                                  \
    {                                                                                              \
        const enum isa isa = isa_vectors(slice->a->plan->kernel->isa);                             \
        if (isa == ISA_AVX512)                                                                     \
            name##_avx512f(slice);                                                                 \
        else if (isa == ISA_AVX2)                                                                  \
            name##_avx2(slice);                                                                    \
        else                                                                                       \
            function(slice);                                                                       \
    }

static ALWAYS_INLINE void gather(char *restrict to, const char *restrict from,
                                 const uint32_t *order, int64_t count, int64_t k,
                                 const int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + smaller(order[i], k - 1) * size, size);
}

/* The elements of the row that meet some of the weight's, below k. If the weight has an order of
 * its own, they are gathered in `room`. */
static inline const char *a_elements(const struct a_slice *slice, struct span elements, char *room)
{
    const struct packed_weight *weight = slice->a->weight;
    const uint32_t *order = packed_weight_order(weight);
    const int64_t size = number_bytes(slice->group->a_dtype);
    if (!order)
        return slice->source + elements.first * size;
    if (size == 4)
        gather(room, slice->source, order + elements.first, elements.count, weight->k, 4);
    else if (size == 2)
        gather(room, slice->source, order + elements.first, elements.count, weight->k, 2);
    else
        gather(room, slice->source, order + elements.first, elements.count, weight->k, 1);
    return room;
}

/* Makes a chunk of f32 or of bf16, from a floating type. Pass a constant for the first. */
static ALWAYS_INLINE void convert_floats(char *restrict to, const amxgemm_dtype packed,
                                         const char *restrict from, amxgemm_dtype given)
{
    const int64_t count = CHUNK_BYTES / number_bytes(packed);
    if (given == packed) {
        memcpy(to, from, CHUNK_BYTES);
        return;
    }
#pragma GCC unroll 1 /* once unrolled, the branches are no longer vectorised */
    for (int64_t i = 0; i < count; i++) {
        const float value = given == AMXGEMM_F32 ? ((const unaligned_f32 *)from)[i]
                            : given == AMXGEMM_F16
                                ? f32_from_f16(((const unaligned_u16 *)from)[i])
                                : f32_from_bf16(((const unaligned_u16 *)from)[i]);
        if (packed == AMXGEMM_F32)
            ((unaligned_f32 *)to)[i] = value;
        else
            ((unaligned_u16 *)to)[i] = bf16_from_f32(value);
    }
}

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
    uint32_t words[CHUNK_WORDS] = {0};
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
