/* f16, widened as it is loaded, with AVX2, half a panel at a time: 12 registers of accumulators, 2
 * of the panel, 1 of A. */
#define VECTOR_BITS 256
#define MR 6

#include "daemon/gemm/formats/f16/widened.h"

const struct kernel f16_6x32_avx2 = {
    .name = "f16_6x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .kc = FIXED_KC(4),
    .row_cycles = 32,
    VECTOR_TILE_FIELDS,
};
