/* Scaled s8, widened to 16 bits, with AVX2, half a panel at a time: 12 registers of products, 2 of
 * the panel, 1 of A and a product. */
#define VECTOR_BITS 256
#define MR 6

#include "daemon/gemm/formats/s8/q8_widened.h"

const struct kernel q8_6x32_avx2 = {
    .name = "q8_6x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .row_cycles = 102,
    SCALED_VECTOR_TILE_FIELDS,
};
