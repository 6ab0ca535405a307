/* s4 with AVX512-VNNI: 24 registers of products, 4 of the panel, 1 of A and a mask. */
#include "daemon/gemm/formats/s4/levels.h"

typedef int32_t lane;

#define VECTOR_BITS 512
#define MR 12
#define MULTIPLY_ADD "vpdpbusd"
#define PLANES 1
#define unpack UNPACK_LEVELS

#include "daemon/gemm/tiles/scaled_vector.h"

const struct kernel q4_12x32_avx512vnni = {
    .name = "q4_12x32_avx512vnni",
    .isa = ISA_AVX512,
    .features = CPU_AVX512VNNI,
    .row_cycles = 20,
    SCALED_VECTOR_TILE_FIELDS,
};
