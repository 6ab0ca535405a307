/* The arithmetic of an expert layer that is not a product. */
#ifndef GEMM_EXPERTS_LAYER_H
#define GEMM_EXPERTS_LAYER_H

#include "daemon/gemm/experts/wave.h"

struct layer_functions {
    /* Turns a visit's gate, and any up after it or among it, into its hidden row, in place. */
    void (*activate)(float *values, const struct wave_row *row, const struct packed_weight *gate,
                     int64_t expert);

    /* Writes a row of C, from its visits' results. `values` has a row for each slot. */
    void (*sum)(const struct wave_row *row, const char *values, int64_t stride_bytes);
};

/* The same code and the same bits, in wider vectors. */
extern const struct layer_functions layer_portable, layer_avx2, layer_avx512f;

static inline const struct layer_functions *layer_select(enum isa isa)
{
    static const struct layer_functions *const by_vectors[] = {&layer_portable, &layer_avx2,
                                                               &layer_avx512f};
    return by_vectors[isa_vectors(isa)];
}

#endif
