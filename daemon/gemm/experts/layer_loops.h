/* Defines the layer_functions named LAYER, in plain loops for the compiler to vectorise. Each
 * operation rounds by itself. */
#include "daemon/gemm/epilogues/activation.h"
#include "daemon/gemm/experts/layer.h"

#define PIECE INT64_C(512) /* of a row, in columns */

/* `table` has n floats for each expert, or is NULL. */
static inline const unaligned_f32 *bias_of(const char *table, int64_t expert, int64_t n)
{
    return table ? (const unaligned_f32 *)table + expert * n : NULL;
}

static inline void add_bias(float *restrict values, const unaligned_f32 *bias, int64_t n)
{
    for (int64_t i = 0; bias && i < n; i++)
        values[i] += bias[i];
}

/* A NaN stays one. */
static inline void activate_gates(float *restrict gates, int64_t count, const struct wave_row *row)
{
    const float limit = row->routing->limit;
    const float slope = row->routing->slope;
    for (int64_t i = 0; limit > 0 && i < count; i++)
        gates[i] = gates[i] > limit ? limit : gates[i];
    for (int64_t i = 0; slope > 0 && i < count; i++)
        gates[i] = silu_with_slope(gates[i], slope);
    if (slope == 0)
        activate(gates, count, row->group->activation);
}

static inline void multiply_by_ups(float *restrict gates, const float *restrict ups, int64_t count,
                                   const struct routing *routing)
{
    const float limit = routing->limit > 0 ? routing->limit : INFINITY;
    const float offset = routing->up_offset;
    for (int64_t i = 0; i < count; i++) {
        const float up = ups[i] > limit ? limit : ups[i];
        gates[i] *= (up < -limit ? -limit : up) + offset;
    }
}

/* Each piece is written where it, or an earlier one, has been read. */
static inline void activate_interleaved(float *values, int64_t hidden, const struct wave_row *row)
{
    for (int64_t first = 0; first < hidden; first += PIECE) {
        const int64_t count = smaller(hidden - first, PIECE);
        float gates[PIECE];
        float ups[PIECE];
        for (int64_t i = 0; i < count; i++) {
            gates[i] = values[2 * (first + i)];
            ups[i] = values[2 * (first + i) + 1];
        }
        activate_gates(gates, count, row);
        multiply_by_ups(gates, ups, count, row->routing);
        memcpy(values + first, gates, count * sizeof *gates);
    }
}

static void activate_visit(float *values, const struct wave_row *row,
                           const struct packed_weight *gate_stack, int64_t expert)
{
    const struct routing *routing = row->routing;
    const int64_t n = gate_stack->n;
    const int64_t hidden = routing->down->k;
    add_bias(values, bias_of(row->group->bias, expert, n), n);
    if (routing->up)
        add_bias(values + n, bias_of(routing->up_bias, expert, n), n);
    if (routing->is_interleaved) {
        activate_interleaved(values, hidden, row);
        return;
    }
    activate_gates(values, hidden, row);
    if (routing_has_up(routing, gate_stack))
        multiply_by_ups(values, values + hidden, hidden, routing);
}

static inline void add_visit(float *restrict sums, const float *restrict values,
                             struct span columns, const struct wave_row *row, int64_t choice)
{
    const struct routing *routing = row->routing;
    const unaligned_f32 *bias =
        bias_of(routing->down_bias, row->visits[choice].expert, routing->down->n);
    const float factor =
        routing->factors
            ? ((const unaligned_f32 *)(routing->factors +
                                       row->row * routing->factors_stride_bytes))[choice]
            : 1;
    for (int64_t i = 0; bias && i < columns.count; i++)
        sums[i] += factor * (values[columns.first + i] + bias[columns.first + i]);
    for (int64_t i = 0; !bias && i < columns.count; i++)
        sums[i] += factor * values[columns.first + i];
}

static inline void store_sums(char *c, float *restrict sums, int64_t count,
                              const struct row_group *group)
{
    const float alpha = group->alpha;
    const float beta = group->beta;
    for (int64_t i = 0; alpha != 1 && i < count; i++)
        sums[i] *= alpha;
    if (beta != 0) {
        float old[PIECE];
        number_widen(old, c, group->c_dtype, count);
        for (int64_t i = 0; i < count; i++)
            sums[i] += beta * old[i];
    }
    number_narrow(c, group->c_dtype, sums, count);
}

static void sum_row(const struct wave_row *row, const char *values, int64_t stride_bytes)
{
    const struct row_group *group = row->group;
    const int64_t n = row->routing->down->n;
    char *c = group->c + row->row * group->c_stride_bytes;
    for (int64_t first = 0; first < n; first += PIECE) {
        const struct span columns = {first, smaller(n - first, PIECE)};
        float sums[PIECE] = {0};
        for (int64_t choice = 0; choice < row->routing->per_row; choice++)
            add_visit(sums, (const float *)(values + row->visits[choice].slot * stride_bytes),
                      columns, row, choice);
        store_sums(c + first * number_bytes(group->c_dtype), sums, columns.count, group);
    }
}

const struct layer_functions LAYER = {activate_visit, sum_row};
