/* oneDNN promises no order of summation, so each generated kernel must show that it has ours. */
#ifndef GEMM_ONEDNN_PROBE_H
#define GEMM_ONEDNN_PROBE_H

#include "daemon/gemm/format.h"

/* Runs both kernels on one tile of made-up values, as this thread, and compares the bits. */
bool probe_same_bits(const struct method *method, const struct kernel *kernel,
                     const struct kernel *twin, struct tile_shape shape, int thread);

#endif
