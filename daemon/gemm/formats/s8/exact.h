/* What the exact kernels do after the last slice. They multiply an unsigned A, into integers that
 * wrap on the way; the true result does not. */
#ifndef GEMM_FORMATS_S8_EXACT_H
#define GEMM_FORMATS_S8_EXACT_H

#include "daemon/gemm/formats/common/scales.h"
#include "daemon/gemm/packed_a.h"

/* Packing adds this to a signed A. */
#define SIGNED_A_OFFSET 128

/* The weight's trailer has the sum of each channel's levels. */
static inline int32_t *channel_sums(const struct packed_weight *weight)
{
    return (int32_t *)packed_weight_panel(weight, weight->panels);
}

/* The kernel multiplied A + offset, and we want A - zero point. The difference is this many times
 * each channel's sum. */
static inline uint32_t a_excess(const struct row_group *group)
{
    return group->a_zero_point + (group->a_dtype == AMXGEMM_S8 ? SIGNED_A_OFFSET : 0);
}

/* Of A - zero point. Only a weight's zero points need it, so it is not worth a place in packed A.
 */
static ALWAYS_INLINE int32_t sum_a(const struct summed_row *row)
{
    const struct packed_weight *weight = row->a->weight;
    const struct row_group *group = row->target.group;
    if (!(weight->scaling.traits & SCALING_HAS_ZERO_POINTS))
        return 0;
    const uint8_t *a = (const uint8_t *)group->a + row->target.row * group->a_stride_bytes;
    uint8_t flip = group->a_dtype == AMXGEMM_S8 ? SIGNED_A_OFFSET : 0;
    int32_t sum = 0;
    for (int64_t i = 0; i < weight->k; i++)
        sum += a[i] ^ flip;
    return sum - (int32_t)weight->k * (flip + group->a_zero_point);
}

/* Gives the sums their channels' zero points; and unless C wants them bare, their scales. */
static ALWAYS_INLINE void apply_records(const struct summed_row *row, unaligned_u32 *sums)
{
    int32_t a_sum = sum_a(row);
    bool bare = row->target.group->c_dtype == AMXGEMM_S32;
    for (int64_t at = 0; at < row->columns; at += NR, sums += NR) {
        const struct scale_record record = *(const struct scale_record *)scales_stored(
            row->a->weight, (row->first_column + at) / NR, 0);
        for (int i = 0; bare && i < NR; i++)
            sums[i] -= (uint32_t)a_sum * (uint32_t)record.zero_points[i];
        for (int i = 0; !bare && i < NR; i++) {
            double exact = (int32_t)sums[i] - (double)a_sum * record.zero_points[i];
            sums[i] = f32_to_bits((float)exact * record.scales[i]);
        }
    }
}

static ALWAYS_INLINE void finish_exact_row(const struct summed_row *row)
{
    const int32_t *of_channels = channel_sums(row->a->weight) + row->first_column;
    const uint32_t excess = a_excess(row->target.group);
    const int64_t columns = row->columns;
    unaligned_u32 *sums = row->accumulators;
    for (int64_t i = 0; excess != 0 && i < columns; i++)
        sums[i] -= excess * (uint32_t)of_channels[i];

    if (row->a->weight->records > 0)
        apply_records(row, sums);
    else if (row->target.group->c_dtype != AMXGEMM_S32)
        for (int64_t i = 0; i < columns; i++)
            sums[i] = f32_to_bits((float)(int32_t)sums[i]);
}

/* The fields of struct kernel that all of them have but AMX's. */
#define EXACT_FIELDS .finish_row = finish_exact_row, .kc = MAX_KC, .any_kc = true

#endif
