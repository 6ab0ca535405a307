/* s8 for the wide method, on its way to AMX. */
#define ROUND s8_round_avx512vbmi

#include "daemon/gemm/formats/s8/levels.h"

#include "daemon/gemm/formats/common/level_rounding.h"
