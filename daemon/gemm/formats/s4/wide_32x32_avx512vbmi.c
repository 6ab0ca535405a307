/* s4 for the wide method, on its way to AMX. */
#define ROUND s4_round_avx512vbmi

#include "daemon/gemm/formats/s4/levels.h"

#include "daemon/gemm/formats/common/level_rounding.h"
