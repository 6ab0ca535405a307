/* bf16 with AVX-512F alone, widened to f32: 24 registers of accumulators, 2 of the panel, 1 of A
 * and a mask. */
#define VECTOR_BITS 512
#define MR 12

#include "daemon/gemm/formats/bf16/widened.h"

const struct kernel bf16_12x32_avx512f = {
    .name = "bf16_12x32_avx512f",
    .isa = ISA_AVX512,
    .features = CPU_AVX512F,
    .kc = FIXED_KC(2),
    .row_cycles = 32,
    PARCEL_TILE_FIELDS,
};
