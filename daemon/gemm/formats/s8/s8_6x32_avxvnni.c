/* u8 x s8 with AVX-VNNI, half a panel at a time: 12 registers of accumulators, 2 of the weight, 1
 * of A. */
#include "daemon/gemm/formats/s8/exact.h"

typedef uint32_t lane;

#define VECTOR_BITS 256
#define MR 6
#define MULTIPLY_ADD "%{vex%} vpdpbusd"
#define PLANES 1

#include "daemon/gemm/tiles/vector.h"

const struct kernel s8_6x32_avxvnni = {
    .name = "s8_6x32_avxvnni",
    .isa = ISA_AVX2,
    .features = CPU_AVXVNNI,
    .row_cycles = 32,
    VECTOR_TILE_FIELDS,
    EXACT_FIELDS,
};
