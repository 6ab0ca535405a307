/* s4 without VNNI. Its products are 16 bits wide, which cannot overflow in half a chunk: 32 x 15 x
 * 127 / 2 is 30,480. Their 32-bit totals wait on the stack. */
#ifndef GEMM_FORMATS_S4_Q4_PAIRS_H
#define GEMM_FORMATS_S4_Q4_PAIRS_H

#include "daemon/gemm/formats/s4/levels.h"

typedef int32_t lane;

#define PLANES 1
#define unpack UNPACK_LEVELS
#define widen(products) (vector) SIMD(madd_epi16)((integers)(products), SIMD(set1_epi16)(1))

#include "daemon/gemm/tiles/simd.h"

static inline vector multiply_add(vector products, vector a, vector w)
{
    return (vector)SIMD(add_epi16)((integers)products,
                                   SIMD(maddubs_epi16)((integers)w, (integers)a));
}

#include "daemon/gemm/tiles/scaled_vector.h"

#endif
