/* Quantising, compiled for AVX2. */
#define QUANTISE quantise_avx2
#include "daemon/gemm/formats/common/window.h"
