/* s4 with AVX-512BW: 16 registers of 16-bit products. */
#define VECTOR_BITS 512
#define MR 8

#include "daemon/gemm/formats/s4/q4_pairs.h"

const struct kernel q4_8x32_avx512bw = {
    .name = "q4_8x32_avx512bw",
    .isa = ISA_AVX512,
    .features = CPU_AVX512BW,
    .row_cycles = 42,
    SCALED_VECTOR_TILE_FIELDS,
};
