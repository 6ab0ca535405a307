/* The arithmetic of a layer, compiled for any CPU. */
#define LAYER layer_portable
#include "daemon/gemm/experts/layer_loops.h"
