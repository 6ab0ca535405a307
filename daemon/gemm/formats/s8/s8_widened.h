/* u8 x s8 without VNNI: both are widened to 16 bits, because VPMADDUBSW saturates. */
#ifndef GEMM_FORMATS_S8_S8_WIDENED_H
#define GEMM_FORMATS_S8_S8_WIDENED_H

#include "daemon/gemm/formats/s8/exact.h"
#include "daemon/gemm/formats/s8/levels.h"

typedef uint32_t lane;

#define PLANES 2
#define unpack WIDEN_LEVELS

#include "daemon/gemm/tiles/simd.h"

/* GCC would regroup a plain addition across the planes, and run out of registers. */
static inline vector multiply_add(vector acc, vector a, vector w)
{
    integers products = SIMD(madd_epi16)((integers)a, (integers)w);
    __asm__("vpaddd %1, %0, %0" : "+v"(acc) : "v"(products));
    return acc;
}

#include "daemon/gemm/tiles/vector.h"

#endif
