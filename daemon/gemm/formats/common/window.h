/* Defines the quantiser named QUANTISER, in plain loops for the compiler to vectorise. It
 * quantises each step by itself, so a row's result depends on no other row.
 *
 * One value a thousand times the rest would round its whole step to zero. So such *outliers* are
 * taken out first, to be multiplied in f32. They are found by rank, since a mean would itself be
 * swamped by several of them, or in a short row. */
#include "daemon/gemm/formats/common/convert.h"
#include "daemon/gemm/formats/common/quantise.h"

#include <assert.h>
#include <float.h>
#include <math.h>

#define LEVELS 127.0f
#define LEAST_RANGE 0x1p-120f /* LEVELS over much less would overflow */

/* A lower ratio leaves less error, but finds more outliers, each of which costs as much as many
 * quantised elements. At 16, about one in 2,000 of SmolLM2-135M's activations is one. */
#define OUTLIER_RATIO 16

/* As integers, magnitudes keep their order, and NaN is above them all. */
static int32_t magnitude_of(float value)
{
    return (int32_t)(f32_to_bits(value) & INT32_MAX);
}

static float find_range(const float *values, int64_t count)
{
    int32_t greatest = 0;
    for (int64_t i = 0; i < count; i++)
        greatest = magnitude_of(values[i]) > greatest ? magnitude_of(values[i]) : greatest;
    return f32_from_bits(greatest);
}

static float find_range_below(const float *values, int64_t count, float limit)
{
    float below[MAX_STEP];
    for (int64_t i = 0; i < count; i++)
        below[i] = fabsf(values[i]) < limit ? values[i] : 0;
    return find_range(below, count);
}

static int count_reaching(const float *values, int64_t count, float magnitude)
{
    int reaching = 0;
    for (int64_t i = 0; i < count; i++)
        reaching += fabsf(values[i]) >= magnitude;
    return reaching;
}

/* Whether only a few of the values come near this magnitude. Zeroes are left out of the majority,
 * or every value of a sparse row would be an outlier. */
static bool is_outlying(const float *values, int64_t count, float magnitude)
{
    if (!isfinite(magnitude) || magnitude < LEAST_RANGE)
        return false;
    int near = count_reaching(values, count, magnitude / OUTLIER_RATIO);
    return near <= MAX_OUTLIERS && 2 * near <= count_reaching(values, count, FLT_TRUE_MIN);
}

/* Leaves zeroes in their places. `range` is an outlier's, and the greatest of all. */
static void take_outliers(struct window *out, float *values, int64_t count, float range)
{
    float least;
    do {
        least = range;
        range = find_range_below(values, count, least);
    } while (is_outlying(values, count, range));

    for (int32_t i = 0; i < count; i++) {
        if (fabsf(values[i]) < least)
            continue;
        out->outliers[out->outlier_count++] = (struct outlier){values[i], i};
        values[i] = 0;
    }
}

/* Gives each step's range, and returns the greatest. */
static float find_ranges(float *ranges, const float *values, int64_t count, int64_t step)
{
    int64_t steps = 0;
    for (int64_t at = 0; at < count; at += step)
        ranges[steps++] = find_range(values + at, step);
    return find_range(ranges, steps);
}

/* Returns the scale. */
static float quantise_step(int16_t *restrict to, const float *restrict values, int64_t count,
                           float range)
{
    if (!isfinite(range) || range < LEAST_RANGE) {
        for (int64_t i = 0; i < count; i++)
            to[i] = 0;
        return isfinite(range) ? 0 : NAN;
    }
    float factor = LEVELS / range;
    for (int64_t i = 0; i < count; i++)
        to[i] = (int16_t)s32_from_f32(values[i] * factor);
    return range / LEVELS;
}

static float sum_step(const int16_t *values, int64_t count)
{
    int32_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return (float)sum;
}

static void quantise_floats(struct window *out, float *values, int64_t count, int64_t step)
{
    float ranges[MAX_STEP / SCALING_GROUP_UNIT];
    float range = find_ranges(ranges, values, count, step);
    if (is_outlying(values, count, range)) {
        take_outliers(out, values, count, range);
        find_ranges(ranges, values, count, step);
    }
    for (int64_t at = 0, i = 0; at < count; at += step, i++)
        out->factors[i].scale = quantise_step(out->values + at, values + at, step, ranges[i]);
}

/* Pads with zeroes to whole chunks and steps. It reads each element once, so a client that changes
 * A meanwhile cannot make the values and the outliers disagree. */
static void quantise_window(struct window *out, const char *a, const struct row_group *group,
                            int64_t elements, int64_t step)
{
    const amxgemm_dtype dtype = group->a_dtype;
    int64_t padded = round_up(elements, larger(step, CHUNK_BYTES));
    out->outlier_count = 0;
    if (number_is_floating(dtype)) {
        float values[MAX_STEP];
        number_widen(values, a, dtype, elements);
        memset(values + elements, 0, (padded - elements) * sizeof *values);
        quantise_floats(out, values, padded, step);
    } else {
        uint8_t flip = dtype == AMXGEMM_S8 ? 128 : 0;
        int32_t zero = flip + group->a_zero_point;
        for (int64_t i = 0; i < elements; i++)
            out->values[i] = (int16_t)(((uint8_t)a[i] ^ flip) - zero);
        memset(out->values + elements, 0, (padded - elements) * sizeof *out->values);
        for (int64_t at = 0, i = 0; at < padded; at += step, i++)
            out->factors[i].scale = 1;
    }
    for (int64_t at = 0, i = 0; at < padded; at += step, i++)
        out->factors[i].sum = sum_step(out->values + at, step);
}

/* Of two planes, the first has the even elements in 16 bits, and the second the odd ones. */
static void store_chunk(char *restrict to, const int16_t *restrict values, int64_t planes)
{
    int16_t *wide = (int16_t *)to;
    for (int64_t i = 0; planes == 1 && i < CHUNK_BYTES; i++)
        to[i] = (char)values[i];
    for (int64_t i = 0; planes == 2 && i < CHUNK_BYTES / 2; i++) {
        wide[i] = values[2 * i];
        wide[CHUNK_BYTES / 2 + i] = values[2 * i + 1];
    }
}

static void store_outliers(struct row_outliers outliers, const struct window *window, int64_t first)
{
    outliers.counts[first / MAX_STEP] = (uint8_t)window->outlier_count;
    for (int64_t i = 0; i < window->outlier_count; i++)
        outliers.lists[first / MAX_STEP][i] = (struct outlier){
            window->outliers[i].value, (int32_t)first + window->outliers[i].element};
}

static void quantise_slice(const struct a_slice *slice)
{
    const struct packed_weight *weight = slice->a->weight;
    const struct row_outliers outliers = quantised_outliers(slice->a, slice->row);
    const int64_t end = span_end(slice->chunks) * CHUNK_BYTES;
    struct step_factors *factors = quantised_factors(slice->a, slice->row, slice->chunks.first);
    char *to = slice->to;

    assert(slice->chunks.first * CHUNK_BYTES % MAX_STEP == 0); /* or windows would move with kc */
    for (int64_t first = slice->chunks.first * CHUNK_BYTES; first < end; first += MAX_STEP) {
        struct window window;
        char room[MAX_STEP * sizeof(float)];
        const struct span given = {first, smaller(weight->k - first, MAX_STEP)};
        quantise_window(&window, a_elements(slice, given, room), slice->group, given.count,
                        weight->step);
        store_outliers(outliers, &window, first);
        int64_t elements = smaller(end - first, MAX_STEP);
        for (int64_t at = 0, step = 0; at < elements; at += weight->step)
            *factors++ = window.factors[step++];
        for (int64_t at = 0; at < elements; at += CHUNK_BYTES, to += slice->stride_bytes)
            store_chunk(to, window.values + at, slice->a->plan->kernel->planes);
    }
}

const struct quantiser QUANTISER = {quantise_slice, quantise_window};
