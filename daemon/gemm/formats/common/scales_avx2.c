/* Lengthens records with F16C, which every later instruction set has too. */
#define VECTOR_BITS 256
#include "daemon/gemm/formats/common/scale_vectors.h"

void scales_lengthen_avx2(struct scale_record *restrict to, const struct packed_weight *weight,
                          const char *stored, int64_t count)
{
    for (; count > 0; count--, to++, stored += scales_record_bytes(weight)) {
        for (int v = 0; v < PANEL_VECTORS; v++)
            _mm256_storeu_ps(to->scales + v * LANES, load_scales(weight, stored, v));
        memcpy(to->zero_points, scales_zero_points(weight, stored), NR);
    }
}
