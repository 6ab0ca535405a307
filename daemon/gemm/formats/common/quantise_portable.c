/* Quantising, compiled for any x86-64. */
#define QUANTISE quantise_portable
#include "daemon/gemm/formats/common/window.h"
