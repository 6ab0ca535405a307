/* Scaled s8 with AVX-VNNI, for which it is the weight that is made unsigned: 12 registers of
 * products, 2 of the panel, 1 of A and a mask. */
#include "daemon/gemm/formats/s8/levels.h"

typedef int32_t lane;

#define VECTOR_BITS 256
#define MR 6
#define MULTIPLY_ADD "%{vex%} vpdpbusd"
#define PLANES 1
#define W_OFFSET 128
#define unpack(w, part) ((w) ^ (lane)0x80808080)

#include "daemon/gemm/tiles/scaled_vector.h"

const struct kernel q8_6x32_avxvnni = {
    .name = "q8_6x32_avxvnni",
    .isa = ISA_AVX2,
    .features = CPU_AVXVNNI,
    .row_cycles = 40,
    SCALED_VECTOR_TILE_FIELDS,
};
