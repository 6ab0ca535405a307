/* bf16 with AVX512-BF16: 24 registers of accumulators, up to 4 of the weight, 1 of A. */
typedef float lane;

#define VECTOR_BITS 512
#define MR 12
#define MULTIPLY_ADD "vdpbf16ps"
#define PLANES 1

#include "daemon/gemm/formats/bf16/parcel_tile.h"

const struct kernel bf16_12x32_avx512bf16 = {
    .name = "bf16_12x32_avx512bf16",
    .isa = ISA_AVX512,
    .features = CPU_AVX512BF16,
    .kc = FIXED_KC(2),
    .row_cycles = 32,
    PARCEL_TILE_FIELDS,
};
