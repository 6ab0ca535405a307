/* Expanding a parcel, compiled for AVX-512. */
#define EXPAND expand_avx512f
#define VECTOR_BYTES 64
#include "daemon/gemm/formats/bf16/expand.h"
