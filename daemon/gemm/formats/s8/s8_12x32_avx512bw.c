/* u8 x s8 with AVX-512BW: 24 registers of accumulators, 2 of the panel, 1 of A and a product. */
#define VECTOR_BITS 512
#define MR 12

#include "daemon/gemm/formats/s8/s8_widened.h"

const struct kernel s8_12x32_avx512bw = {
    .name = "s8_12x32_avx512bw",
    .isa = ISA_AVX512,
    .features = CPU_AVX512BW,
    .row_cycles = 64,
    VECTOR_TILE_FIELDS,
    EXACT_FIELDS,
};
