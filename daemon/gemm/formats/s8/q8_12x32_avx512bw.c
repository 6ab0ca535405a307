/* Scaled s8, widened to 16 bits, with AVX-512BW: 24 registers of products, 2 of the panel, 1 of A
 * and a product. */
#define VECTOR_BITS 512
#define MR 12

#include "daemon/gemm/formats/s8/q8_widened.h"

const struct kernel q8_12x32_avx512bw = {
    .name = "q8_12x32_avx512bw",
    .isa = ISA_AVX512,
    .features = CPU_AVX512BW,
    .row_cycles = 68,
    SCALED_VECTOR_TILE_FIELDS,
};
