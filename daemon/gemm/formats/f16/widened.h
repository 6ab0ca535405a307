/* f16 is widened to f32 as it is loaded. */
#ifndef GEMM_FORMATS_F16_WIDENED_H
#define GEMM_FORMATS_F16_WIDENED_H

typedef float lane;

#define MULTIPLY_ADD "vfmadd231ps"
#define PLANES 1
#define load_halves(w) SIMD(cvtph_ps)(LOAD_HALF_VECTOR(w))

#include "daemon/gemm/tiles/vector.h"

#endif
