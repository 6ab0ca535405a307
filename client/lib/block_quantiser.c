/* Each group first gets the step and the minimum that suit it best. The block's f16 then covers the
 * greatest of them, and each group takes the better of the multiples on either side of its own.
 *
 * The groups of a block are worked on side by side, so the loops vectorise without any sum being
 * reordered, and every compiler gives the same weight. */
#include "client/lib/block_quantiser.h"

#include "proto/blocks.h"

#include <math.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define EACH_GROUP(g) for (int(g) = 0; (g) < shape.groups; (g)++)
#define EACH_ELEMENT(i) for (int(i) = 0; (i) < SUPER_ELEMENTS / shape.groups; (i)++)

/* Pass a constant. */
struct shape {
    int groups;
    float least, most; /* levels */
    float most_sub;
    bool has_minima;
};

static const struct shape q4_k = {8, 0, 15, 63, true};
static const struct shape q6_k = {16, -32, 31, 127, false};

struct block {
    float unit;                       /* the greatest magnitude; all else is in these */
    float values[SUPER_ELEMENTS];     /* [element][group] */
    float importance[SUPER_ELEMENTS]; /* what each one's squared error counts for */
};

/* Each group's values are step * level - minimum. */
struct grid {
    float steps[MAX_GROUPS], minima[MAX_GROUPS];
};

/* Over each group, times the importance: of 1, of the level q and the value x, and so on. */
struct sums {
    float one[MAX_GROUPS], q[MAX_GROUPS], x[MAX_GROUPS], qq[MAX_GROUPS], xq[MAX_GROUPS];
    float errors[MAX_GROUPS];
};

static float clamp(float value, float least, float most)
{
    value = value > least ? value : least;
    return value < most ? value : most;
}

static float nearest(float value, float least, float most)
{
    return clamp(value, least, most) + F32_UNITS_ONLY - F32_UNITS_ONLY;
}

static float inverse_of(float value)
{
    return fabsf(value) > 0x1p-60f ? 1 / value : 0;
}

static float greatest_magnitude(const float *values, int count)
{
    int32_t greatest = 0;
    for (int i = 0; i < count; i++) {
        int32_t bits = (int32_t)(f32_to_bits(values[i]) & INT32_MAX);
        greatest = bits > greatest ? bits : greatest;
    }
    return f32_from_bits(greatest);
}

/* A model depends most on its largest values, which plain least squares would clip and shrink. */
static ALWAYS_INLINE void take_block(struct block *block, const float *values,
                                     const struct shape shape)
{
    const int length = SUPER_ELEMENTS / shape.groups;
    float mean_squares[MAX_GROUPS] = {0};
    block->unit = clamp(greatest_magnitude(values, SUPER_ELEMENTS), 0x1p-40f, INFINITY);
    EACH_ELEMENT (i) {
        EACH_GROUP (g) {
            float x = block->values[i * shape.groups + g] = values[g * length + i] / block->unit;
            mean_squares[g] += x * x / (float)length;
        }
    }
    EACH_ELEMENT (i) {
        EACH_GROUP (g) {
            float x = block->values[i * shape.groups + g];
            block->importance[i * shape.groups + g] = x * x + 2 * mean_squares[g];
        }
    }
}

/* Rounds the values to a grid. */
static ALWAYS_INLINE struct sums measure(const struct block *block, const struct grid *grid,
                                         const struct shape shape)
{
    struct sums sums = {0};
    float densities[MAX_GROUPS];
    EACH_GROUP (g)
        densities[g] = inverse_of(grid->steps[g]);
    EACH_ELEMENT (i) {
#pragma GCC unroll 1
        EACH_GROUP (g) {
            float x = block->values[i * shape.groups + g];
            float w = block->importance[i * shape.groups + g];
            float q = nearest((x + grid->minima[g]) * densities[g], shape.least, shape.most);
            float error = grid->steps[g] * q - grid->minima[g] - x;
            sums.one[g] += w;
            sums.q[g] += w * q;
            sums.x[g] += w * x;
            sums.qq[g] += w * q * q;
            sums.xq[g] += w * q * x;
            sums.errors[g] += w * error * error;
        }
    }
    return sums;
}

/* The grid that fits those levels by least squares, with no minimum below 0. */
static ALWAYS_INLINE struct grid fit(const struct sums *sums, const struct shape shape)
{
    struct grid grid;
    EACH_GROUP (g) {
        float determinant = sums->one[g] * sums->qq[g] - sums->q[g] * sums->q[g];
        float minimum =
            (sums->q[g] * sums->xq[g] - sums->qq[g] * sums->x[g]) * inverse_of(determinant);
        grid.minima[g] = shape.has_minima ? clamp(minimum, 0, 1.5f) : 0;
        float step = (sums->xq[g] + grid.minima[g] * sums->q[g]) * inverse_of(sums->qq[g]);
        grid.steps[g] = clamp(step, shape.has_minima ? 0 : -1, 1);
    }
    return grid;
}

struct choice {
    struct grid grid;
    float errors[MAX_GROUPS];
};

static ALWAYS_INLINE struct choice no_choice(const struct shape shape)
{
    struct choice choice = {0};
    EACH_GROUP (g)
        choice.errors[g] = INFINITY;
    return choice;
}

static ALWAYS_INLINE struct sums consider(struct choice *best, const struct block *block,
                                          const struct grid *grid, const struct shape shape)
{
    const struct sums sums = measure(block, grid, shape);
    EACH_GROUP (g) {
        bool is_better = sums.errors[g] < best->errors[g];
        best->errors[g] = is_better ? sums.errors[g] : best->errors[g];
        best->grid.steps[g] = is_better ? grid->steps[g] : best->grid.steps[g];
        best->grid.minima[g] = is_better ? grid->minima[g] : best->grid.minima[g];
    }
    return sums;
}

/* Tries grids that span the values with a little more or less than all the levels, and the fit to
 * each. Without minima, the value of greatest magnitude goes to the longer, negative side. */
static ALWAYS_INLINE struct grid search(const struct block *block, const struct shape shape)
{
    static const float more_levels[] = {0, -0.9f, -0.6f, -0.3f, 0.3f, 0.6f, 0.9f};
    float below[MAX_GROUPS] = {0};
    float above[MAX_GROUPS] = {0};
    EACH_ELEMENT (i) {
        EACH_GROUP (g) {
            below[g] = clamp(-block->values[i * shape.groups + g], below[g], 1);
            above[g] = clamp(block->values[i * shape.groups + g], above[g], 1);
        }
    }
    struct choice best = no_choice(shape);
    for (size_t i = 0; i < sizeof more_levels / sizeof *more_levels; i++) {
        struct grid grid;
        EACH_GROUP (g) {
            float extreme = below[g] >= above[g] ? below[g] : -above[g];
            grid.steps[g] = shape.has_minima ? (below[g] + above[g]) / (shape.most + more_levels[i])
                                             : extreme / (more_levels[i] - shape.least);
            grid.minima[g] = shape.has_minima ? below[g] : 0;
        }
        for (int round = 0; round < 2; round++) {
            const struct sums sums = consider(&best, block, &grid, shape);
            grid = fit(&sums, shape);
        }
    }
    return best.grid;
}

/* The least f16 of which no more than `most_sub` reach the greatest of the numbers. */
static ALWAYS_INLINE uint16_t covering_f16(const float *numbers, float unit,
                                           const struct shape shape)
{
    float least =
        clamp(greatest_magnitude(numbers, shape.groups) * unit / shape.most_sub, 0, 65504);
    uint16_t bits = f16_from_f32(least);
    return bits + (f32_from_f16(bits) < least);
}

struct quantised {
    uint16_t scale, minimum;
    int8_t sub_scales[MAX_GROUPS], sub_minima[MAX_GROUPS];
    uint8_t codes[SUPER_ELEMENTS];
};

static ALWAYS_INLINE void quantise(struct quantised *out, const float *values,
                                   const struct shape shape)
{
    struct block block;
    take_block(&block, values, shape);
    const struct grid ideal = search(&block, shape);
    out->scale = covering_f16(ideal.steps, block.unit, shape);
    out->minimum = covering_f16(ideal.minima, block.unit, shape);
    const float scale = f32_from_f16(out->scale) / block.unit;
    const float minimum = f32_from_f16(out->minimum) / block.unit;
    const float least_sub = shape.has_minima ? 0 : -shape.most_sub;

    struct choice best = no_choice(shape);
    for (int sides = 0; sides < (shape.has_minima ? 4 : 2); sides++) {
        struct grid grid;
        EACH_GROUP (g) {
            float steps = ideal.steps[g] * inverse_of(scale) + (sides & 1 ? 0.499f : -0.499f);
            float minima = ideal.minima[g] * inverse_of(minimum) + (sides & 2 ? 0.499f : -0.499f);
            grid.steps[g] = scale * nearest(steps, least_sub, shape.most_sub);
            grid.minima[g] = minimum * nearest(minima, 0, shape.most_sub);
        }
        consider(&best, &block, &grid, shape);
    }

    EACH_GROUP (g) {
        const int first = g * (SUPER_ELEMENTS / shape.groups);
        const float density = inverse_of(best.grid.steps[g]);
        out->sub_scales[g] = (int8_t)s32_from_f32(best.grid.steps[g] * inverse_of(scale));
        out->sub_minima[g] = (int8_t)s32_from_f32(best.grid.minima[g] * inverse_of(minimum));
        EACH_ELEMENT (i) {
            float steps = (block.values[i * shape.groups + g] + best.grid.minima[g]) * density;
            out->codes[first + i] =
                (uint8_t)(nearest(steps, shape.least, shape.most) - shape.least);
        }
    }
}

/* The reverse of take_runs in proto/blocks.c. Returns the byte after them. */
static uint8_t *put_runs(uint8_t *restrict to, const uint8_t *restrict codes, int runs, int bytes,
                         int bits, int at)
{
    memset(to, 0, (size_t)runs * bytes);
    for (int run = 0; run < runs; run++, to += bytes)
        for (int shift = 0; shift < 8; shift += bits, codes += bytes)
            for (int i = 0; i < bytes; i++)
                to[i] |= (codes[i] >> at & ((1 << bits) - 1)) << shift;
    return to;
}

static void make_q4_k(uint8_t *to, const float *values)
{
    struct quantised block;
    quantise(&block, values, q4_k);
    ((unaligned_u16 *)to)[0] = block.scale;
    ((unaligned_u16 *)to)[1] = block.minimum;
    const int8_t *scales = block.sub_scales;
    const int8_t *minima = block.sub_minima;
    for (int i = 0; i < 4; i++) {
        to[4 + i] = (uint8_t)(scales[i] | scales[4 + i] >> 4 << 6);
        to[8 + i] = (uint8_t)(minima[i] | minima[4 + i] >> 4 << 6);
        to[12 + i] = (uint8_t)((scales[4 + i] & 15) | minima[4 + i] << 4);
    }
    put_runs(to + 16, block.codes, 4, 32, 4, 0);
}

static void make_q6_k(uint8_t *to, const float *values)
{
    struct quantised block;
    quantise(&block, values, q6_k);
    to = put_runs(to, block.codes, 2, 64, 4, 0);
    to = put_runs(to, block.codes, 2, 32, 2, 4);
    memcpy(to, block.sub_scales, MAX_GROUPS);
    *(unaligned_u16 *)(to + MAX_GROUPS) = block.scale;
}

void block_quantise(char *out, amxgemm_dtype dtype, const float *values, int64_t count)
{
    for (int64_t at = 0; at < count; at += SUPER_ELEMENTS, out += number_block(dtype).bytes)
        (dtype == AMXGEMM_Q4_K ? make_q4_k : make_q6_k)((uint8_t *)out, values + at);
}
