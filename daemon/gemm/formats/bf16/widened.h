/* bf16 without its own instruction: each element is widened to f32. */
#ifndef GEMM_FORMATS_BF16_WIDENED_H
#define GEMM_FORMATS_BF16_WIDENED_H

#include <stdint.h>

typedef float lane;

#define MULTIPLY_ADD "vfmadd231ps"
#define PLANES 2

#include "daemon/gemm/tiles/simd.h"

/* A bf16 is the upper half of the f32 with the same value. */
static inline vector unpack(vector w, int plane)
{
    typedef uint32_t words __attribute__((vector_size(sizeof w)));
    return (vector)(plane == 0 ? (words)w & 0xFFFF0000 : (words)w << 16);
}

#include "daemon/gemm/formats/bf16/parcel_tile.h"

#endif
