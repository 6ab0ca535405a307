/* u8 x s8 with AVX2, half a panel at a time: 12 registers of accumulators, 2 of the panel, 1 of A
 * and a product. */
#define VECTOR_BITS 256
#define MR 6

#include "daemon/gemm/formats/s8/s8_widened.h"

const struct kernel s8_6x32_avx2 = {
    .name = "s8_6x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .row_cycles = 96,
    VECTOR_TILE_FIELDS,
    EXACT_FIELDS,
};
