/* Quantising, compiled for AVX2. */
#define QUANTISER quantiser_avx2
#include "daemon/gemm/formats/common/window.h"
