/* How a kernel with a fixed kc ends, for code that can only start from zero. */
#ifndef GEMM_ONEDNN_ACCUMULATE_H
#define GEMM_ONEDNN_ACCUMULATE_H

#include "daemon/gemm/kernel.h"

/* Stores one panel's products in the call's accumulators, or adds them if it accumulates. */
static inline void accumulate_panel(const struct kernel_call *call, amxgemm_dtype dtype,
                                    const char *products, int64_t stride_bytes)
{
    for (int64_t row = 0; row < call->rows; row++) {
        void *restrict totals = call->accumulators + row * ACCUMULATOR_ROW_BYTES;
        const void *restrict product = products + row * stride_bytes;
        if (!call->accumulate)
            memcpy(totals, product, PANEL_WORD_BYTES);
        else if (dtype == AMXGEMM_S8)
            for (int column = 0; column < NR; column++)
                ((uint32_t *)totals)[column] += ((const uint32_t *)product)[column];
        else
            for (int column = 0; column < NR; column++)
                ((float *)totals)[column] += ((const float *)product)[column];
    }
}

#endif
