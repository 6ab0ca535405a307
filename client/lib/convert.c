/* Converts and quantises weights. That happens here, so that the daemon only ever packs. */
#include "client/lib/convert.h"

#include "client/lib/block_quantiser.h"
#include "client/lib/error.h"
#include "client/lib/fp8.h"
#include "proto/blocks.h"
#include "proto/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <xmmintrin.h>

#ifdef __FAST_MATH__
#error "-ffast-math would change the stored weights, and hide infinities and NaNs"
#endif

#define S8_LEVELS 127
#define S4_STEPS 15
#define S4_LEAST (-8)

struct group {
    float scale;
    int8_t zero_point;
};

static struct group given_group(const struct source *source, int64_t channel, int64_t index)
{
    int64_t at = channel * source->groups + index;
    return (struct group){source->scales ? source->scales[at] : 1,
                          (int8_t)(source->zero_points ? source->zero_points[at] : 0)};
}

static void store_group(const struct source *source, char *out, int64_t index, struct group group)
{
    char *scales = out + number_row_bytes(source->store_as, source->k);
    ((unaligned_f32 *)scales)[index] = group.scale;
    scales[source->groups * sizeof(float) + index] = (char)group.zero_point;
}

static int8_t integer_at(const char *row, amxgemm_dtype dtype, int64_t i)
{
    return (int8_t)(dtype == AMXGEMM_S8 ? row[i]
                                        : (int8_t)((uint8_t)row[i / 2] << (i % 2 ? 0 : 4)) >> 4);
}

static float level_at(const char *row, amxgemm_dtype dtype, int64_t i, int8_t zero_point)
{
    return dtype == AMXGEMM_F8_E4M3 ? f32_from_fp8(row[i])
                                    : (float)(integer_at(row, dtype, i) - zero_point);
}

static void keep_levels(const struct source *source, int64_t channel, const char *given, char *out)
{
    if (source->dtype == source->store_as)
        memcpy(out, given, source->row_bytes);
    for (int64_t i = 0; source->dtype != source->store_as && i < source->k; i++)
        out[i] = (char)integer_at(given, source->dtype, i);
    for (int64_t i = 0; i < scaling_groups(source->stored, source->store_as, source->k); i++)
        store_group(source, out, i, given_group(source, channel, i));
}

static void read_values(const struct source *source, int64_t channel, const char *given,
                        float *values)
{
    if (number_is_floating(source->dtype)) {
        number_widen(values, given, source->dtype, source->k);
        return;
    }
    if (number_is_in_blocks(source->dtype)) {
        blocks_widen(values, given, source->dtype, source->k);
        return;
    }
    for (int64_t i = 0; source->group_index && i < source->k; i++) {
        struct group group = given_group(source, channel, source->group_index[i]);
        values[i] = level_at(given, source->dtype, i, group.zero_point) * group.scale;
    }
    for (int64_t index = 0; !source->group_index && index < source->groups; index++) {
        struct group group = given_group(source, channel, index);
        for (int64_t i = index * source->group_size; i < source_group_end(source, index); i++)
            values[i] = level_at(given, source->dtype, i, group.zero_point) * group.scale;
    }
}

/* The greatest magnitude among the values of one sign, or 0. As integers, they keep their order. */
static float find_reach(const float *values, int64_t count, uint32_t sign)
{
    int32_t greatest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)(f32_to_bits(values[i]) ^ sign);
        greatest = bits > greatest ? bits : greatest;
    }
    return f32_from_bits(greatest);
}

amxgemm_status convert_check_blocks(const struct source *source, int64_t channel, const char *given)
{
    const int64_t bad = blocks_find_bad_scale(given, source->dtype, source->k);
    if (bad < source->k)
        return ERROR(INVALID,
                     "the %s block at W[%" PRId64 "][%" PRId64 "] has a scale that is not finite",
                     dtype_name(source->dtype), channel, bad);
    return AMXGEMM_OK;
}

/* The least magnitude that rounds to infinity. */
static float overflow_of(amxgemm_dtype dtype)
{
    if (number_is_in_blocks(dtype))
        return BLOCK_QUANTISER_LIMIT;
    return dtype == AMXGEMM_F16 ? 0x1.ffep15f : dtype == AMXGEMM_BF16 ? 0x1.ffp127f : INFINITY;
}

/* A floating type keeps the infinities and NaNs that it is given. An infinity that comes of
 * scaling an integer is an overflow. */
static amxgemm_status check_range(const struct source *source, int64_t channel, const float *values)
{
    const float overflow = overflow_of(source->store_as);
    int misfits = 0;
    for (int64_t i = 0; i < source->k; i++)
        misfits |= !(fabsf(values[i]) < overflow);
    bool keeps_specials = number_is_floating(source->dtype) && number_is_floating(source->store_as);
    for (int64_t i = 0; misfits && i < source->k; i++)
        if (isfinite(values[i]) ? fabsf(values[i]) >= overflow : !keeps_specials)
            return ERROR(INVALID, "W[%" PRId64 "][%" PRId64 "] is %g, which cannot be stored as %s",
                         channel, i, values[i], dtype_name(source->store_as));
    return AMXGEMM_OK;
}

/* Levels that span a group's values, from `below` under 0 to `above` over it. */
static struct group spanning_levels(float below, float above, amxgemm_dtype dtype)
{
    float scale = dtype == AMXGEMM_S8 ? (above > below ? above : below) / S8_LEVELS
                                      : (float)(((double)above + below) / S4_STEPS);
    scale = scale > 0 ? scale : 1;
    int32_t zero_point = dtype == AMXGEMM_S8 ? 0 : S4_LEAST + s32_from_f32(below / scale);
    return (struct group){scale, (int8_t)zero_point};
}

/* The search for better levels for s4. It works in integers, so that a compiler may vectorise its
 * sums in any order and still give the same weight. A value x has this many units to a step of the
 * spanning levels, so that 15 steps fit 16 bits. */
#define UNITS_PER_STEP 2048
#define SEARCH_WIDTH 32

/* Levels that are `density` times as close as the spanning ones, which come first, with `shift`
 * added to the zero point before it is rounded. On trained weights, these five have most of the
 * gain of a search of dozens. */
static const struct candidate {
    float density, shift;
} candidates[] = {{1, 0}, {0.95f, -0.5f}, {0.95f, 0.5f}, {1.04f, 0}, {1.11f, 0}};
#define CANDIDATES (sizeof candidates / sizeof *candidates)

/* Of x * q and q * q over a group, where x is rounded to the level that is q steps from 0. */
struct sums {
    int64_t xq, qq;
};

struct trial {
    int16_t density; /* with 13 bits of fraction */
    int16_t least;   /* of q */
    struct sums plain, weighted;
};

static struct trial start_trial(struct candidate candidate, float steps_below)
{
    int32_t zero = s32_from_f32(steps_below + candidate.shift);
    zero = zero < 0 ? 0 : zero > S4_STEPS ? S4_STEPS : zero; /* 0 is always a level */
    return (struct trial){.density = (int16_t)(candidate.density * 0x1p13f),
                          .least = (int16_t)-zero};
}

/* A model depends most on its largest values, which plain least squares would clip and shrink. So
 * an error counts as (x in steps)^2 + 12, where 12 is about the mean of that square. Halved, this
 * is under 128, which keeps the sums of SEARCH_WIDTH values within 32 bits. */
static int16_t importance_of(int16_t x)
{
    return (int16_t)(((int16_t)(x * x >> 16) >> 7) + 6);
}

/* Every product is of 16-bit numbers, for which even SSE2 has instructions. */
static void add_to_trial(struct trial *trial, const int16_t x[SEARCH_WIDTH],
                         const int16_t importance[SEARCH_WIDTH])
{
    const int16_t least = trial->least;
    const int16_t most = (int16_t)(least + S4_STEPS);
    int32_t xq = 0, qq = 0, weighted_xq = 0, weighted_qq = 0;
    for (int i = 0; i < SEARCH_WIDTH; i++) {
        int16_t steps = (int16_t)(x[i] * trial->density >> 16); /* with 8 bits of fraction */
        int16_t q = (int16_t)((int16_t)(steps + 128) >> 8);
        q = (int16_t)(q < least ? least : q);
        q = (int16_t)(q > most ? most : q);
        int16_t weighted_q = (int16_t)(importance[i] * q);
        xq += x[i] * q;
        qq += q * q;
        weighted_xq += x[i] * weighted_q;
        weighted_qq += q * weighted_q;
    }
    trial->plain.xq += xq;
    trial->plain.qq += qq;
    trial->weighted.xq += weighted_xq;
    trial->weighted.qq += weighted_qq;
}

static void run_trials(struct trial trials[CANDIDATES], const float *values, int64_t count,
                       float unit)
{
    for (int64_t first = 0; first < count; first += SEARCH_WIDTH) {
        const int64_t width = count - first < SEARCH_WIDTH ? count - first : SEARCH_WIDTH;
        int16_t x[SEARCH_WIDTH] = {0}; /* zeroes add nothing to the sums */
        int16_t importance[SEARCH_WIDTH];
        for (int64_t i = 0; i < width; i++)
            x[i] = (int16_t)s32_from_f32(values[first + i] / unit);
        for (int i = 0; i < SEARCH_WIDTH; i++)
            importance[i] = importance_of(x[i]);
        for (size_t t = 0; t < CANDIDATES; t++)
            add_to_trial(&trials[t], x, importance);
    }
}

/* The sum of (x - q * step)^2, less that of x^2, which is the same for every trial. */
static int64_t error_of(struct sums sums, int64_t step)
{
    return step * (step * sums.qq - 2 * sums.xq);
}

/* Returns the levels with the least weighted error, among those whose plain squared error is no
 * more than that of the spanning levels. */
static struct group search_levels(const float *values, int64_t count, float below,
                                  struct group spanning)
{
    /* Nearer to the ends of f32's range, a unit would be inexact or a level might overflow. */
    if (spanning.scale < 0x1p-100f || spanning.scale > 0x1p100f)
        return spanning;
    const float unit = spanning.scale / UNITS_PER_STEP;
    struct trial trials[CANDIDATES];
    for (size_t t = 0; t < CANDIDATES; t++)
        trials[t] = start_trial(candidates[t], below / spanning.scale);
    run_trials(trials, values, count, unit);

    /* Rounding to units moves a value by half of one, and its error is within half a step on
     * average. So each of the two errors compared is out by about UNITS_PER_STEP / 2 a value. */
    const int64_t margin = count * (UNITS_PER_STEP + UNITS_PER_STEP / 16);
    const int64_t plain_limit = error_of(trials[0].plain, UNITS_PER_STEP) - margin;
    int64_t least_error = error_of(trials[0].weighted, UNITS_PER_STEP);
    struct group best = spanning;
    for (size_t t = 0; t < CANDIDATES; t++) {
        struct sums sums = trials[t].weighted;
        int64_t step = sums.qq > 0 ? (sums.xq + sums.qq / 2) / sums.qq : 0; /* by least squares */
        int64_t error = error_of(sums, step);
        if (error < least_error && error_of(trials[t].plain, step) < plain_limit) {
            least_error = error;
            best = (struct group){unit * (float)step, (int8_t)(S4_LEAST - trials[t].least)};
        }
    }
    return best;
}

/* Leaves the integers in place of the values. */
static struct group quantise_group(float *values, int64_t count, amxgemm_dtype dtype)
{
    float below = find_reach(values, count, f32_to_bits(-0.0f));
    struct group group = spanning_levels(below, find_reach(values, count, 0), dtype);
    if (dtype == AMXGEMM_S4)
        group = search_levels(values, count, below, group);

    bool is_s8 = dtype == AMXGEMM_S8;
    float least = (float)((is_s8 ? -S8_LEVELS : S4_LEAST) - group.zero_point);
    float most = (float)((is_s8 ? S8_LEVELS : S4_LEAST + S4_STEPS) - group.zero_point);
    /* The level nearest to a value may lie beyond the greatest f32. */
    least = isinf(least * group.scale) ? least + 1 : least;
    most = isinf(most * group.scale) ? most - 1 : most;
    for (int64_t i = 0; i < count; i++) {
        float steps = values[i] / group.scale;
        steps = steps > least ? steps : least;
        steps = steps < most ? steps : most;
        values[i] = (float)(s32_from_f32(steps) + group.zero_point);
    }
    return group;
}

static void quantise(const struct source *source, float *restrict values, char *restrict out)
{
    const int64_t k = source->k;
    for (int64_t index = 0; index < source->groups; index++) {
        int64_t first = index * source->group_size;
        store_group(source, out, index,
                    quantise_group(values + first, source_group_end(source, index) - first,
                                   source->store_as));
    }
    if (source->store_as == AMXGEMM_S8) {
        for (int64_t i = 0; i < k; i++)
            out[i] = (char)(int32_t)values[i];
        return;
    }
    for (int64_t i = 0; i < k / 2; i++)
        out[i] = (char)(((int32_t)values[2 * i] & 0x0F) | (int32_t)values[2 * i + 1] * 16);
    if (k % 2)
        out[k / 2] = (char)((int32_t)values[k - 1] & 0x0F);
}

/* The greatest magnitude of each group becomes the greatest code. */
static void quantise_to_fp8(const struct source *source, const float *restrict values,
                            char *restrict out)
{
    for (int64_t index = 0; index < source->groups; index++) {
        const int64_t first = index * source->group_size;
        const int64_t end = source_group_end(source, index);
        const float below = find_reach(values + first, end - first, f32_to_bits(-0.0f));
        const float above = find_reach(values + first, end - first, 0);
        float scale = (above > below ? above : below) / FP8_MAX;
        scale = isinf(scale * FP8_MAX) ? f32_from_bits(f32_to_bits(scale) - 1) : scale;
        scale = scale > 0 ? scale : 1;
        store_group(source, out, index, (struct group){.scale = scale});
        for (int64_t i = first; i < end; i++)
            out[i] = (char)fp8_from_f32(values[i] / scale);
    }
}

static amxgemm_status check_fp8(const struct source *source, int64_t channel, const char *codes)
{
    uint8_t nans = 0;
    for (int64_t i = 0; i < source->k; i++)
        nans |= fp8_is_nan(codes[i]);
    for (int64_t i = 0; nans; i++)
        if (fp8_is_nan(codes[i]))
            return ERROR(INVALID, "W[%" PRId64 "][%" PRId64 "] is NaN; fp8 data must be finite",
                         channel, i);
    return AMXGEMM_OK;
}

__attribute__((noinline)) static amxgemm_status
convert(const struct source *source, int64_t channel, const char *given, float *scratch, char *out)
{
    if (source->dtype == AMXGEMM_F8_E4M3 && check_fp8(source, channel, given) != AMXGEMM_OK)
        return AMXGEMM_ERR_INVALID;
    bool stores_floats = number_is_floating(source->store_as);
    if (!stores_floats && !source_is_requantised(source)) {
        keep_levels(source, channel, given, out);
        return AMXGEMM_OK;
    }
    read_values(source, channel, given, scratch);
    amxgemm_status status = check_range(source, channel, scratch);
    if (status == AMXGEMM_OK && stores_floats)
        number_narrow(out, source->store_as, scratch, source->k);
    else if (status == AMXGEMM_OK && source->store_as == AMXGEMM_F8_E4M3)
        quantise_to_fp8(source, scratch, out);
    else if (status == AMXGEMM_OK && number_is_in_blocks(source->store_as))
        block_quantise(out, source->store_as, scratch, source->k);
    else if (status == AMXGEMM_OK)
        quantise(source, scratch, out);
    return status;
}

void convert_order(const struct source *source, const unaligned_u32 *order, char *scratch,
                   char *out)
{
    const amxgemm_dtype dtype = source->store_as;
    const int64_t k = source->k;
    for (int64_t i = 0; i < k; i++)
        scratch[i] = (char)integer_at(out, dtype, i);
    for (int64_t i = 0; dtype == AMXGEMM_S8 && i < k; i++)
        out[i] = scratch[order[i]];
    for (int64_t i = 0; dtype == AMXGEMM_S4 && i < k; i += 2)
        out[i / 2] = (char)((scratch[order[i]] & 0x0F) |
                            (i + 1 < k ? (uint8_t)scratch[order[i + 1]] << 4 : 0));
}

/* The caller may flush subnormals or round its own way, but one content must give one weight. */
amxgemm_status convert_channel(const struct source *source, int64_t channel, const char *given,
                               float *scratch, char *out)
{
    unsigned callers_modes = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
    amxgemm_status status = convert(source, channel, given, scratch, out);
    _mm_setcsr(callers_modes);
    return status;
}
