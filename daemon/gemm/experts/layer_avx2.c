/* The arithmetic of a layer, compiled for AVX2. */
#define LAYER layer_avx2
#include "daemon/gemm/experts/layer_loops.h"
