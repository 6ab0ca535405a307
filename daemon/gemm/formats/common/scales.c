/* Lays out and packs the records. */
#include "daemon/gemm/formats/common/scales.h"

#define FOUR_ONES 1, 1, 1, 1
#define SIXTEEN_ONES FOUR_ONES, FOUR_ONES, FOUR_ONES, FOUR_ONES

const struct scale_record neutral_record = {.scales = {SIXTEEN_ONES, SIXTEEN_ONES}};

bool scales_are_valid(struct scaling scaling, int64_t k)
{
    return scaling.group_size % SCALING_GROUP_UNIT == 0 && scaling.group_size < k &&
           scaling.traits <= (SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS);
}

void scales_lay_out(struct packed_weight *weight)
{
    const int64_t group_size = weight->scaling.group_size;
    weight->step = group_size ? smaller(group_size & -group_size, MAX_STEP) : MAX_STEP;
    weight->records = group_size
                          ? scales_steps(weight)
                          : scaling_groups(weight->scaling, weight->format->dtype, weight->k);
    weight->panel_bytes +=
        round_up(weight->records * (int64_t)sizeof(struct scale_record), PANEL_WORD_BYTES);
}

/* A group of several steps gives each a copy, and so does the last group for a step of padding. */
void scales_pack(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    const amxgemm_dtype dtype = weight->format->dtype;
    int64_t groups = scaling_groups(weight->scaling, dtype, weight->k);
    struct scale_record *records = (struct scale_record *)scales_record(weight, portion->panel, 0);
    for (int64_t step = 0; step < weight->records; step++) {
        int64_t group =
            step ? smaller(step * weight->step / weight->scaling.group_size, groups - 1) : 0;
        const char *scales = portion->from + number_row_bytes(dtype, weight->k);
        for (int64_t column = portion->columns.first; column < span_end(portion->columns);
             column++, scales += portion->stride_bytes) {
            records[step].scales[column] = ((const unaligned_f32 *)scales)[group];
            records[step].zero_points[column] = (int8_t)scales[groups * sizeof(float) + group];
        }
    }
}
