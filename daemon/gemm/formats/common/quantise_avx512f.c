/* Quantising, compiled for AVX-512. */
#define QUANTISE quantise_avx512f
#include "daemon/gemm/formats/common/window.h"
