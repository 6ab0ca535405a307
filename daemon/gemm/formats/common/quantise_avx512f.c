/* Quantising, compiled for AVX-512. */
#define QUANTISER quantiser_avx512f
#include "daemon/gemm/formats/common/window.h"
