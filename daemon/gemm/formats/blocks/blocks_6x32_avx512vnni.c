/* The block types with AVX512-VNNI: 12 registers of products, and 12 of totals. */
#define VECTOR_BITS 512
#define VNNI ""
#define MR 6
#define UNPACKERS blocks_unpack_avx512vnni
#define DECODE blocks_decode_avx512vnni

#include "daemon/gemm/formats/blocks/decode.h"

const struct kernel blocks_6x32_avx512vnni = {
    .name = "blocks_6x32_avx512vnni",
    .isa = ISA_AVX512,
    .features = CPU_AVX512BW | CPU_AVX512VNNI,
    .row_cycles = 28,
    BLOCKS_VECTOR_FIELDS,
};
