/* The block types with AVX-VNNI, half a panel at a time. The totals wait on the stack. */
#define VECTOR_BITS 256
#define VNNI "%{vex%} "
#define MR 6
#define UNPACKERS blocks_unpack_avxvnni

#include "daemon/gemm/formats/blocks/vector.h"

const struct kernel blocks_6x32_avxvnni = {
    .name = "blocks_6x32_avxvnni",
    .isa = ISA_AVX2,
    .features = CPU_AVX2 | CPU_AVXVNNI,
    .row_cycles = 50,
    BLOCKS_VECTOR_FIELDS,
};
