/* Scaled s8 with AVX512-VNNI, for which it is the weight that is made unsigned: 24 registers of
 * products, 2 of the panel, 1 of A and a mask. */
#include "daemon/gemm/formats/s8/levels.h"

typedef int32_t lane;

#define VECTOR_BITS 512
#define MR 12
#define MULTIPLY_ADD "vpdpbusd"
#define PLANES 1
#define W_OFFSET 128
#define unpack(w, part) ((w) ^ (lane)0x80808080)

#include "daemon/gemm/tiles/scaled_vector.h"

const struct kernel q8_12x32_avx512vnni = {
    .name = "q8_12x32_avx512vnni",
    .isa = ISA_AVX512,
    .features = CPU_AVX512VNNI,
    .row_cycles = 20,
    SCALED_VECTOR_TILE_FIELDS,
};
