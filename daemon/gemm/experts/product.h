/* One projection of one expert, for the rows of a wave that visit it. */
#ifndef GEMM_EXPERTS_PRODUCT_H
#define GEMM_EXPERTS_PRODUCT_H

#include "daemon/gemm/experts/wave.h"

struct product {
    struct plan plan; /* whose m is the number of visits */
    enum projection_kind kind;
    int64_t expert, first_slot;
    char *packed_a;
    double cycles;

    /* Of this one and all before it. One that reads another's packed A adds no tiles. */
    int64_t tiles_end, blocks_end;
};

#endif
