/* s4 with AVX2, half a panel at a time: 8 registers of 16-bit products. */
#define VECTOR_BITS 256
#define MR 4

#include "daemon/gemm/formats/s4/q4_pairs.h"

const struct kernel q4_4x32_avx2 = {
    .name = "q4_4x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .row_cycles = 56,
    SCALED_VECTOR_TILE_FIELDS,
};
