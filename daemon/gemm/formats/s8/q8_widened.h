/* Scaled s8 without VNNI: both operands are widened to 16 bits. */
#ifndef GEMM_FORMATS_S8_Q8_WIDENED_H
#define GEMM_FORMATS_S8_Q8_WIDENED_H

#include "daemon/gemm/formats/s8/levels.h"

typedef int32_t lane;

#define PLANES 2
#define unpack WIDEN_LEVELS

#include "daemon/gemm/tiles/simd.h"

static inline vector multiply_add(vector products, vector a, vector w)
{
    return products + (vector)SIMD(madd_epi16)((integers)a, (integers)w);
}

#include "daemon/gemm/tiles/scaled_vector.h"

#endif
