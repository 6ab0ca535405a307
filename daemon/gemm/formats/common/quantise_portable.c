/* Quantising, compiled for any x86-64. */
#define QUANTISER quantiser_portable
#include "daemon/gemm/formats/common/window.h"
