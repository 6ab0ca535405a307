/* Expanding a parcel, compiled for any x86-64. */
#define EXPAND expand_portable
#define VECTOR_BYTES 16
#include "daemon/gemm/formats/bf16/expand.h"
