/* f16, widened on loading, with AVX-512F: 24 registers of accumulators, up to 4 of the weight, 1 of
 * A. */
#define VECTOR_BITS 512
#define MR 12

#include "daemon/gemm/formats/f16/widened.h"

const struct kernel f16_12x32_avx512f = {
    .name = "f16_12x32_avx512f",
    .isa = ISA_AVX512,
    .features = CPU_AVX512F,
    .kc = FIXED_KC(4),
    .row_cycles = 16,
    VECTOR_TILE_FIELDS,
};
