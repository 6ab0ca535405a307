/* f32 with AVX-512F: 24 registers of accumulators, up to 4 of the weight, 1 of A. */
typedef float lane;

#define VECTOR_BITS 512
#define MR 12
#define MULTIPLY_ADD "vfmadd231ps"
#define PLANES 1

#include "daemon/gemm/tiles/vector.h"

const struct kernel f32_12x32_avx512f = {
    .name = "f32_12x32_avx512f",
    .isa = ISA_AVX512,
    .features = CPU_AVX512F,
    .kc = FIXED_KC(4),
    .row_cycles = 16,
    VECTOR_TILE_FIELDS,
};
