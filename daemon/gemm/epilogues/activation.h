/* The activations, without branches, so that loops over them vectorise. In the portable build
 * fmaf is a call to libm, with the same bits. No large input leads to a subnormal,
 * which would cost a Xeon more than all the rest. */
#ifndef GEMM_EPILOGUES_ACTIVATION_H
#define GEMM_EPILOGUES_ACTIVATION_H

#include "proto/number.h"

#include <math.h>

#define EXPONENT_LIMIT 100.0f /* beyond which a gate is wholly open or shut */
#define TAIL_LIMIT 6.0f       /* beyond which GELU is within 6e-9 of ReLU */

/* 2^x = 2^n 2^r, with |r| at most 1/2, for a result that is normal. The polynomial is a minimax
 * fit, good to 1e-7. */
static inline float power_of_two(float x)
{
    float n = x + F32_UNITS_ONLY;
    float r = x - (n - F32_UNITS_ONLY);
    float p = 0.00132647288f;
    p = fmaf(p, r, 0.00967151318f);
    p = fmaf(p, r, 0.0555073374f);
    p = fmaf(p, r, 0.240222421f);
    p = fmaf(p, r, 0.693146978f);
    return f32_from_bits(f32_to_bits(fmaf(p, r, 1)) + (f32_to_bits(n) << 23));
}

/* x / (1 + 2^y), for y of the other sign than x. */
static inline float gate(float x, float y)
{
    float exponent = fabsf(y) < EXPONENT_LIMIT ? y : -EXPONENT_LIMIT;
    return y >= EXPONENT_LIMIT ? -0.0f : x / (1 + power_of_two(exponent));
}

static inline float relu(float x)
{
    return x < 0 ? 0 : x;
}

/* x * sigmoid(slope * x). The factor is -log2 e. */
static inline float silu_with_slope(float x, float slope)
{
    return gate(x, x * (slope * -1.44269504f));
}

static inline float silu(float x)
{
    return silu_with_slope(x, 1);
}

/* (1 + tanh u) / 2 is 1 / (1 + e^-2u), which does not cancel. The factors include -2 log2 e. */
static inline float gelu_tanh(float x)
{
    return gate(x, x * fmaf(x * x, -0.102943240f, -2.30220820f));
}

/* GELU falls short of ReLU by a * Q(a), where a is |x| and Q the normal distribution's tail. The
 * polynomial is a minimax fit to log2 Q, weighted by what its error does to the result. */
static inline float gelu(float x)
{
    float a = fabsf(x) < TAIL_LIMIT ? fabsf(x) : 0;
    float p = 2.35875371e-6f;
    p = fmaf(p, a, 5.20408409e-6f);
    p = fmaf(p, a, -0.000639156201f);
    p = fmaf(p, a, 0.00777442702f);
    p = fmaf(p, a, -0.0530260933f);
    p = fmaf(p, a, -0.459023392f);
    p = fmaf(p, a, -1.15112677f);
    return fmaf(-a, power_of_two(fmaf(p, a, -1)), relu(x));
}

static inline void activate(float *values, int64_t count, amxgemm_activation activation)
{
    for (int64_t i = 0; activation == AMXGEMM_ACT_RELU && i < count; i++)
        values[i] = relu(values[i]);
    for (int64_t i = 0; activation == AMXGEMM_ACT_GELU && i < count; i++)
        values[i] = gelu(values[i]);
    for (int64_t i = 0; activation == AMXGEMM_ACT_GELU_TANH && i < count; i++)
        values[i] = gelu_tanh(values[i]);
    for (int64_t i = 0; activation == AMXGEMM_ACT_SILU && i < count; i++)
        values[i] = silu(values[i]);
}

#endif
