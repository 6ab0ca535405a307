/* The arithmetic of a layer, compiled for AVX-512. */
#define LAYER layer_avx512f
#include "daemon/gemm/experts/layer_loops.h"
