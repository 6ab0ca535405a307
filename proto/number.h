/* Element types: their sizes, unaligned access, and conversions between the floating ones. */
#ifndef PROTO_NUMBER_H
#define PROTO_NUMBER_H

#include "amxgemm.h"

#include <stdbool.h>

/* Clients' matrices may start at any address. */
typedef float unaligned_f32 __attribute__((aligned(1), may_alias));
typedef uint32_t unaligned_u32 __attribute__((aligned(1), may_alias));
typedef uint16_t unaligned_u16 __attribute__((aligned(1), may_alias));

static inline bool number_is_floating(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_F32 || dtype == AMXGEMM_BF16 || dtype == AMXGEMM_F16;
}

static inline int64_t number_bytes(amxgemm_dtype dtype)
{
    if (dtype == AMXGEMM_F32 || dtype == AMXGEMM_S32)
        return 4;
    return dtype == AMXGEMM_BF16 || dtype == AMXGEMM_F16 ? 2 : 1;
}

/* Whether it is one of ggml's types, whose elements come in blocks with their scales. */
static inline bool number_is_in_blocks(amxgemm_dtype dtype)
{
    return dtype >= AMXGEMM_Q4_0 && dtype <= AMXGEMM_MXFP4;
}

struct number_block {
    int64_t elements, bytes;
};

/* Of such a type. */
static inline struct number_block number_block(amxgemm_dtype dtype)
{
    static const int64_t bytes[] = {
        [AMXGEMM_Q4_0] = 18,  [AMXGEMM_Q4_1] = 20,  [AMXGEMM_Q5_0] = 22,   [AMXGEMM_Q5_1] = 24,
        [AMXGEMM_Q8_0] = 34,  [AMXGEMM_Q2_K] = 84,  [AMXGEMM_Q3_K] = 110,  [AMXGEMM_Q4_K] = 144,
        [AMXGEMM_Q5_K] = 176, [AMXGEMM_Q6_K] = 210, [AMXGEMM_IQ4_NL] = 18, [AMXGEMM_IQ4_XS] = 136,
        [AMXGEMM_MXFP4] = 17,
    };
    const bool is_long =
        (dtype >= AMXGEMM_Q2_K && dtype <= AMXGEMM_Q6_K) || dtype == AMXGEMM_IQ4_XS;
    return (struct number_block){is_long ? 256 : 32, bytes[dtype]};
}

/* A type in blocks has whole ones. */
static inline int64_t number_row_bytes(amxgemm_dtype dtype, int64_t elements)
{
    if (number_is_in_blocks(dtype))
        return elements / number_block(dtype).elements * number_block(dtype).bytes;
    return dtype == AMXGEMM_S4 ? (elements + 1) / 2 : elements * number_bytes(dtype);
}

static inline float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t f32_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f32_from_bf16(uint16_t bits)
{
    return f32_from_bits((uint32_t)bits << 16);
}

static inline float f32_from_f16(uint16_t bits)
{
    const uint32_t infinity = 0x7C00;
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t magnitude = bits & 0x7FFF;
    if (magnitude >= infinity)
        return f32_from_bits(sign | 0x7F800000 | magnitude << 13);
    /* In f32's position the exponent is 127 - 15 too small. Multiplying normalises subnormals too.
     */
    return f32_from_bits(sign | magnitude << 13) * 0x1p112f;
}

/* Rounds to nearest, ties to even. A NaN stays one, whichever bits its payload had. */
static inline uint16_t bf16_from_f32(float value)
{
    const uint32_t quiet = 0x0040;
    uint32_t bits = f32_to_bits(value);
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)(__builtin_isnan(value) ? bits >> 16 | quiet : rounded);
}

/* Likewise; what is too large becomes infinity. */
static inline uint16_t f16_from_f32(float value)
{
    const int32_t rebias = (127 - 15) << 23;
    int32_t magnitude = (int32_t)(f32_to_bits(value) & 0x7FFFFFFF);
    int32_t normal = (magnitude - rebias + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    /* Beside 0.5, f32's last place is that of f16's subnormals, so the addition rounds. */
    int32_t subnormal = (int32_t)(f32_to_bits(f32_from_bits(magnitude) + 0.5f) - f32_to_bits(0.5f));
    int32_t bits = normal < 0x400 ? subnormal : normal < 0x7C00 ? normal : 0x7C00;
    return (uint16_t)((f32_to_bits(value) >> 16 & 0x8000) |
                      (magnitude > 0x7F800000 ? 0x7E00 : bits));
}

/* Adding this to a magnitude under 2^22 rounds it to an integer, which is left in the low bits. */
#define F32_UNITS_ONLY 0x1.8p23f

/* Ties to even, for a magnitude under 2^22. Unlike lrintf, it vectorises on any CPU. */
static inline int32_t s32_from_f32(float value)
{
    return (int32_t)(f32_to_bits(value + F32_UNITS_ONLY) - f32_to_bits(F32_UNITS_ONLY));
}

/* Each converts a row of a floating type, at any alignment. */

static inline void number_widen(float *restrict to, const char *restrict from, amxgemm_dtype dtype,
                                int64_t count)
{
    const unaligned_u16 *halves = (const unaligned_u16 *)from;
    if (dtype == AMXGEMM_F32)
        memcpy(to, from, count * sizeof *to);
    else if (dtype == AMXGEMM_BF16)
        for (int64_t i = 0; i < count; i++)
            to[i] = f32_from_bf16(halves[i]);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = f32_from_f16(halves[i]);
}

static inline void number_narrow(char *restrict to, amxgemm_dtype dtype, const float *restrict from,
                                 int64_t count)
{
    unaligned_u16 *halves = (unaligned_u16 *)to;
    if (dtype == AMXGEMM_F32)
        memcpy(to, from, count * sizeof *from);
    else if (dtype == AMXGEMM_BF16)
        for (int64_t i = 0; i < count; i++)
            halves[i] = bf16_from_f32(from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            halves[i] = f16_from_f32(from[i]);
}

#endif
