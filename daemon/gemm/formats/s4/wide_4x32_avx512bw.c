/* s4 for the wide method, with AVX-512. */
#define VECTOR_BITS 512
#define MR 4
#define DECODE s4_decode_avx512bw
#define FUSED s4_fused_avx512bw

#include "daemon/gemm/formats/s4/levels.h"

#include "daemon/gemm/formats/common/level_decoding.h"
