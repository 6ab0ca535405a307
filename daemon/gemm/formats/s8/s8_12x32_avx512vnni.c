/* u8 x s8 with AVX512-VNNI: 24 registers of accumulators, up to 4 of the weight, 1 of A. */
#include "daemon/gemm/formats/s8/exact.h"

typedef uint32_t lane;

#define VECTOR_BITS 512
#define MR 12
#define MULTIPLY_ADD "vpdpbusd"
#define PLANES 1

#include "daemon/gemm/tiles/vector.h"

const struct kernel s8_12x32_avx512vnni = {
    .name = "s8_12x32_avx512vnni",
    .isa = ISA_AVX512,
    .features = CPU_AVX512VNNI,
    .row_cycles = 16,
    VECTOR_TILE_FIELDS,
    EXACT_FIELDS,
};
