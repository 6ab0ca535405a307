/* s4 with AVX-VNNI, half a panel at a time: 12 registers of products, 2 of the panel, 1 of A and a
 * mask. */
#include "daemon/gemm/formats/s4/levels.h"

typedef int32_t lane;

#define VECTOR_BITS 256
#define MR 6
#define MULTIPLY_ADD "%{vex%} vpdpbusd"
#define PLANES 1
#define unpack UNPACK_LEVELS

#include "daemon/gemm/tiles/scaled_vector.h"

const struct kernel q4_6x32_avxvnni = {
    .name = "q4_6x32_avxvnni",
    .isa = ISA_AVX2,
    .features = CPU_AVXVNNI,
    .row_cycles = 40,
    SCALED_VECTOR_TILE_FIELDS,
};
