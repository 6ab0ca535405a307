/* s8 for the wide method, with AVX-512. */
#define VECTOR_BITS 512
#define MR 4
#define DECODE s8_decode_avx512bw
#define FUSED s8_fused_avx512bw

#include "daemon/gemm/formats/s8/levels.h"

#include "daemon/gemm/formats/common/level_decoding.h"
