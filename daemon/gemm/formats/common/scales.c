/* Lays out and packs the records. */
#include "daemon/gemm/formats/common/scales.h"

#define FOUR_ONES 1, 1, 1, 1
#define SIXTEEN_ONES FOUR_ONES, FOUR_ONES, FOUR_ONES, FOUR_ONES

const struct scale_record neutral_record = {.scales = {SIXTEEN_ONES, SIXTEEN_ONES}};

bool scales_are_valid(struct scaling scaling, int64_t k)
{
    const uint32_t for_groups = scaling.group_size ? SCALING_REORDERED | SCALING_SHORT_SCALES : 0;
    return scaling.group_size % SCALING_GROUP_UNIT == 0 && scaling.group_size < k &&
           !(scaling.traits &
             ~(SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS | SCALING_SHORT_STEPS | for_groups)) &&
           (scaling.traits & SCALING_SHORT_SCALES) != SCALING_SHORT_SCALES;
}

void scales_lay_out(struct packed_weight *weight)
{
    const int64_t group_size = weight->scaling.group_size;
    const int64_t longest = weight->scaling.traits & SCALING_SHORT_STEPS ? MAX_STEP / 2 : MAX_STEP;
    weight->step = group_size ? smaller(group_size & -group_size, longest) : longest;
    weight->records = group_size
                          ? scales_steps(weight)
                          : scaling_groups(weight->scaling, weight->format->dtype, weight->k);
    weight->panel_bytes +=
        round_up(weight->records * scales_record_bytes(weight), PANEL_WORD_BYTES);
    weight->trailer_bytes = scaling_order_bytes(weight->scaling, weight->k);
}

static void store(const struct packed_weight *weight, void *stored, int64_t column, float scale,
                  int8_t zero_point)
{
    const uint32_t traits = weight->scaling.traits;
    if (scales_are_short(weight))
        ((uint16_t *)stored)[column] =
            traits & SCALING_F16_SCALES ? f16_from_f32(scale) : bf16_from_f32(scale);
    else
        ((struct scale_record *)stored)->scales[column] = scale;
    if (!scales_are_short(weight) || traits & SCALING_HAS_ZERO_POINTS)
        ((int8_t *)scales_zero_points(weight, stored))[column] = zero_point;
}

/* A group of several steps gives each a copy, and so does the last group for a step of padding. */
void scales_pack(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    const amxgemm_dtype dtype = weight->format->dtype;
    int64_t groups = scaling_groups(weight->scaling, dtype, weight->k);
    for (int64_t step = 0; step < weight->records; step++) {
        void *stored = (void *)scales_stored(weight, portion->panel, step * weight->step);
        int64_t group =
            step ? smaller(step * weight->step / weight->scaling.group_size, groups - 1) : 0;
        const char *scales = portion->from + number_row_bytes(dtype, weight->k);
        for (int64_t column = portion->columns.first; column < span_end(portion->columns);
             column++, scales += portion->stride_bytes)
            store(weight, stored, column, ((const unaligned_f32 *)scales)[group],
                  (int8_t)scales[groups * sizeof(float) + group]);
    }

    uint32_t *order = packed_weight_order(weight);
    if (order && portion->is_last && portion->panel == weight->panels - 1)
        memcpy(order, portion->from + portion->columns.count * portion->stride_bytes,
               scaling_order_bytes(weight->scaling, weight->k));
}

void scales_lengthen_portable(struct scale_record *restrict to, const struct packed_weight *weight,
                              const char *stored, int64_t count)
{
    for (; count > 0; count--, to++, stored += scales_record_bytes(weight)) {
        for (int64_t column = 0; column < NR; column++)
            to->scales[column] = scales_scale(weight, stored, column);
        memcpy(to->zero_points, scales_zero_points(weight, stored), NR);
    }
}
