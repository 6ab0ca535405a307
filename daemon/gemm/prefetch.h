/* Decides how a kernel prefetches the weight. */
#ifndef GEMM_PREFETCH_H
#define GEMM_PREFETCH_H

#include "daemon/gemm/format.h"
#include "daemon/platform/cpu.h"

/* For blocks of this many rows. */
struct prefetch_policy prefetch_choose(enum read_style style, const struct format *format,
                                       const struct kernel *kernel, int64_t rows);

#endif
