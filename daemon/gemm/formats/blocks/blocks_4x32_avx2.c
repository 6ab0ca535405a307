/* The block types with AVX2, half a panel at a time. The totals wait on the stack. */
#define VECTOR_BITS 256
#define MR 4
#define UNPACKERS blocks_unpack_avx2
#define DECODE blocks_decode_avx2

#include "daemon/gemm/formats/blocks/decode.h"

const struct kernel blocks_4x32_avx2 = {
    .name = "blocks_4x32_avx2",
    .isa = ISA_AVX2,
    .features = CPU_AVX2,
    .row_cycles = 62,
    BLOCKS_VECTOR_FIELDS,
};
