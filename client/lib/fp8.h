/* The e4m3 numbers of the OCP's 8-bit floating-point specification: a sign, four bits of exponent
 * with a bias of 7, and three of fraction. There is no infinity. */
#ifndef LIB_FP8_H
#define LIB_FP8_H

#include "proto/number.h"

#define FP8_MAX 448.0f
#define FP8_LEAST_NORMAL 0x1p-6f

static inline bool fp8_is_nan(uint8_t code)
{
    return (code & 0x7F) == 0x7F;
}

/* For any code but NaN. In the place of an f16, it has 1/256 of its value. */
static inline float f32_from_fp8(uint8_t code)
{
    return f32_from_f16((uint16_t)((code & 0x80) << 8 | (code & 0x7F) << 7)) * 256;
}

/* Rounds a finite value to nearest, ties to even, and saturates. */
static inline uint8_t fp8_from_f32(float value)
{
    const uint32_t rebias = (127 - 7) << 23;
    const float magnitude = __builtin_fabsf(value) < FP8_MAX ? __builtin_fabsf(value) : FP8_MAX;
    const uint32_t bits = f32_to_bits(magnitude);
    const uint32_t normal = (bits - rebias + 0x7FFFF + (bits >> 20 & 1)) >> 20;
    const uint32_t subnormal = (uint32_t)s32_from_f32(magnitude * (8 / FP8_LEAST_NORMAL));
    return (uint8_t)((f32_to_bits(value) >> 24 & 0x80) |
                     (magnitude < FP8_LEAST_NORMAL ? subnormal : normal));
}

#endif
