/* Defines the epilogue_function named EPILOGUE. Each stage is a plain loop over a row that is in
 * L1, for the compiler to vectorise, and each operation rounds by itself. */
#include "daemon/gemm/epilogue.h"
#include "daemon/gemm/epilogues/activation.h"

#define MAX_COLUMNS (MAX_NC * NR)

static inline void apply_fused(const struct summed_row *row, float *restrict values, const char *c)
{
    const struct row_group *group = row->target.group;
    const int64_t columns = row->columns;
    float factor = group->alpha;
    if (group->a_scales)
        factor *= ((const unaligned_f32 *)group->a_scales)[row->target.row];
    for (int64_t i = 0; factor != 1 && i < columns; i++)
        values[i] *= factor;

    const unaligned_f32 *bias = (const unaligned_f32 *)group->bias;
    for (int64_t i = 0; bias && i < columns; i++)
        values[i] += bias[row->first_column + i];
    activate(values, columns, group->activation);

    float operand[MAX_COLUMNS];
    if (group->mul) {
        const char *mul = group->mul + row->target.row * group->mul_stride_bytes;
        number_widen(operand, mul + row->first_column * number_bytes(group->c_dtype),
                     group->c_dtype, columns);
        for (int64_t i = 0; i < columns; i++)
            values[i] *= operand[i];
    }
    if (group->beta != 0) {
        number_widen(operand, c, group->c_dtype, columns);
        for (int64_t i = 0; i < columns; i++)
            values[i] += group->beta * operand[i];
    }
}

void EPILOGUE(const struct summed_row *row)
{
    const amxgemm_dtype c_dtype = row->target.group->c_dtype;
    char *c = epilogue_c(row);
    if (c_dtype == AMXGEMM_S32) {
        memcpy(c, row->accumulators, row->columns * sizeof(int32_t));
        return;
    }
    apply_fused(row, row->accumulators, c);
    number_narrow(c, c_dtype, row->accumulators, row->columns);
}
