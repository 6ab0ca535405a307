/* Expanding a parcel, compiled for AVX2. */
#define EXPAND expand_avx2
#define VECTOR_BYTES 32
#include "daemon/gemm/formats/bf16/expand.h"
