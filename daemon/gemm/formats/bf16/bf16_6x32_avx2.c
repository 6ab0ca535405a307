/* bf16 with AVX2, widened to f32, half a panel at a time: 12 registers of accumulators, 2 of the
 * panel, 1 of A and a mask. */
#define VECTOR_BITS 256
#define MR 6

#include "daemon/gemm/formats/bf16/widened.h"

const struct kernel bf16_6x32_avx2 = {
    .name = "bf16_6x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .kc = FIXED_KC(2),
    .row_cycles = 64,
    PARCEL_TILE_FIELDS,
};
