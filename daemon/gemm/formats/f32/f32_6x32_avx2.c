/* f32 with AVX2, half a panel at a time: 12 registers of accumulators, 2 of the panel, 1 of A. */
typedef float lane;

#define VECTOR_BITS 256
#define MR 6
#define MULTIPLY_ADD "vfmadd231ps"
#define PLANES 1

#include "daemon/gemm/tiles/vector.h"

const struct kernel f32_6x32_avx2 = {
    .name = "f32_6x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .kc = FIXED_KC(4),
    .row_cycles = 32,
    VECTOR_TILE_FIELDS,
};
