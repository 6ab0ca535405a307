/* Works out what an op should give: first the sums over K, then the steps after them. */
#include "tests/service/harness/oracle.h"

#include <math.h>

enum {
    LONGEST_STEP = 256,
    MOST_OUTLIERS = 32,
    OUTLIER_RATIO = 16
};

/* With random signs, a sum's errors stay within a few roundings of its terms' magnitudes. */
#define SUMMING_ERROR (8 * 0x1p-24)

double oracle_round(amxgemm_dtype dtype, double value)
{
    if (dtype == AMXGEMM_F32 || !isnormal(value))
        return (float)value;
    bool half = dtype == AMXGEMM_F16;
    int exponent = (int)fmax(ilogb(value), half ? -14 : -126);
    double unit = ldexp(1, exponent - (half ? 10 : 7));
    double rounded = nearbyint(value / unit) * unit;
    return fabs(rounded) < (half ? 0x1p16 : 0x1p128) ? rounded : copysign(INFINITY, value);
}

/* ---- The sum ---- */

/* An op's inputs, decoded once. */
struct operands {
    const struct known_weight *weight;
    const amxgemm_op *op;
    int64_t k, step;
    double *a;       /* M x K: as multiplied, so q if A is quantised */
    double *w;       /* N x K: data - zero_point */
    float *a_scales; /* M x K: a step's scale is at its first element */
    float *outliers; /* M x K: as they were in A, and 0 elsewhere */
};

struct sum {
    double value, tolerance;
};

static int64_t step_of(const struct known_weight *w)
{
    int64_t step = LONGEST_STEP;
    while (known_weight_group(w) < w->k && known_weight_group(w) % step != 0)
        step /= 2;
    return step;
}

static int64_t step_end(const struct operands *x, int64_t first)
{
    return first + x->step < x->k ? first + x->step : x->k;
}

/* Replaces the values by their q, and returns the scale. */
static float quantise_step(double *values, int64_t count)
{
    float largest = 0;
    for (int64_t p = 0; p < count; p++) {
        if (!isfinite(values[p]))
            return NAN;
        largest = fmaxf(largest, fabsf((float)values[p]));
    }
    if (largest < 0x1p-120F)
        return 0;
    for (int64_t p = 0; p < count; p++)
        values[p] = nearbyintf((float)values[p] * (127 / largest));
    return largest / 127;
}

static bool is_outlier(const double *values, int64_t count, double value)
{
    int near = 0;
    int nonzero = 0;
    for (int64_t p = 0; p < count && near <= MOST_OUTLIERS; p++) {
        if (!isfinite(values[p]))
            return false;
        near += OUTLIER_RATIO * fabs(values[p]) >= fabs(value);
        nonzero += values[p] != 0;
    }
    return fabs(value) >= 0x1p-120 && near <= MOST_OUTLIERS && 2 * near <= nonzero;
}

static void take_outliers(float *outliers, double *values, int64_t count)
{
    for (int64_t p = 0; p < count; p++)
        outliers[p] = is_outlier(values, count, values[p]) ? (float)values[p] : 0;
    for (int64_t p = 0; p < count; p++)
        values[p] -= outliers[p];
}

static void decode_row(const struct operands *x, int64_t i)
{
    const amxgemm_op *op = x->op;
    amxgemm_dtype stored = x->weight->kind.dtype;
    struct matrix a = matrix_view((void *)op->a, op->a_dtype, op->m, x->k, op->lda);
    double *row = x->a + i * x->k;
    for (int64_t p = 0; p < x->k; p++) {
        row[p] = matrix_get(&a, i, p) - op->a_zero_point;
        if (stored == AMXGEMM_BF16)
            row[p] = oracle_round(AMXGEMM_BF16, row[p]);
    }
    bool is_quantised = !is_floating(stored) && is_floating(op->a_dtype);
    for (int64_t p = 0; is_quantised && p < x->k; p += LONGEST_STEP)
        take_outliers(x->outliers + i * x->k + p, row + p,
                      x->k - p < LONGEST_STEP ? x->k - p : LONGEST_STEP);
    for (int64_t p = 0; !is_floating(stored) && p < x->k; p += x->step)
        x->a_scales[i * x->k + p] = is_quantised ? quantise_step(row + p, step_end(x, p) - p) : 1;
}

static struct operands operands_create(const struct known_weight *w, const amxgemm_op *op)
{
    struct operands x = {.weight = w, .op = op, .k = w->k, .step = step_of(w)};
    x.a = calloc(op->m * w->k, sizeof *x.a);
    x.w = calloc(w->n * w->k, sizeof *x.w);
    x.a_scales = calloc(op->m * w->k, sizeof *x.a_scales);
    x.outliers = calloc(op->m * w->k, sizeof *x.outliers);
    require(x.a && x.w && x.a_scales && x.outliers);
    for (int64_t i = 0; i < op->m; i++)
        decode_row(&x, i);
    for (int64_t j = 0; j < w->n; j++)
        for (int64_t p = 0; p < w->k; p++)
            x.w[j * w->k + p] = known_weight_unscaled(w, j, p);
    return x;
}

static void operands_destroy(struct operands *x)
{
    free(x->a);
    free(x->w);
    free(x->a_scales);
    free(x->outliers);
}

static struct sum floating_sum(const double *a, const double *w, int64_t k)
{
    struct sum sum = {0, 0};
    for (int64_t p = 0; p < k; p++) {
        sum.value += a[p] * w[p];
        sum.tolerance += SUMMING_ERROR * fabs(a[p] * w[p]);
    }
    return sum;
}

/* A double holds every such sum exactly. */
static double integer_sum(const double *a, const double *w, int64_t k)
{
    double sum = 0;
    for (int64_t p = 0; p < k; p++)
        sum += a[p] * w[p];
    return sum;
}

static struct sum stepped_sum(const struct operands *x, int64_t i, int64_t j)
{
    const double *a = x->a + i * x->k;
    const double *w = x->w + j * x->k;
    float total = 0;
    for (int64_t p = 0; p < x->k; p += x->step) {
        float scale = x->a_scales[i * x->k + p] * known_weight_scale(x->weight, j, p);
        total += (float)integer_sum(a + p, w + p, step_end(x, p) - p) * scale;
    }
    for (int64_t p = 0; p < x->k; p++)
        if (x->outliers[i * x->k + p] != 0)
            total += x->outliers[i * x->k + p] * known_weight_value(x->weight, j, p);
    return (struct sum){total, 0};
}

static struct sum sum_of(const struct operands *x, int64_t i, int64_t j)
{
    const double *a = x->a + i * x->k;
    const double *w = x->w + j * x->k;
    if (is_floating(x->weight->kind.dtype))
        return floating_sum(a, w, x->k);
    if (is_floating(x->op->a_dtype) || known_weight_group(x->weight) < x->k)
        return stepped_sum(x, i, j);

    double exact = integer_sum(a, w, x->k);
    if (x->op->c_dtype == AMXGEMM_S32)
        return (struct sum){exact, 0};
    return (struct sum){(float)exact * known_weight_scale(x->weight, j, 0), 0};
}

static void check_between(const struct operands *x, const char *what, int64_t i, int64_t j,
                          double actual, double one_end, double other_end)
{
    if (isnan(one_end) ? isnan(actual)
                       : fmin(one_end, other_end) <= actual && actual <= fmax(one_end, other_end))
        return;
    const amxgemm_op *op = x->op;
    struct weight_kind kind = x->weight->kind;
    fail_with("%s[%ld][%ld] is %.9g, not from %.9g to %.9g\n"
              "M=%ld K=%ld N=%ld; types W=%d A=%d C=%d; group %d, scales %d, zero points %d\n"
              "alpha %g, beta %g, a_zero_point %d, a_scales %d, bias %d, activation %d, mul %d",
              what, i, j, actual, one_end, other_end, op->m, x->k, x->weight->n, kind.dtype,
              op->a_dtype, op->c_dtype, kind.group_size, kind.scaled, kind.shifted, op->alpha,
              op->beta, op->a_zero_point, !!op->a_scales, !!op->bias, op->activation, !!op->mul);
}

static struct matrix ask_for_sums(amxgemm_client *client, const struct operands *x)
{
    const amxgemm_op *op = x->op;
    struct matrix a = matrix_view((void *)op->a, op->a_dtype, op->m, x->k, op->lda);
    struct matrix sums = matrix_create(AMXGEMM_F32, op->m, x->weight->n, 0, 0);
    amxgemm_op bare = op_of(op->weight, &a, &sums);
    bare.a_zero_point = op->a_zero_point;
    assert_ok(amxgemm_matmul(client, &bare));
    return sums;
}

/* M x N, for the caller to free. */
static double *settle_sums(amxgemm_client *client, const struct operands *x)
{
    int64_t n = x->weight->n;
    double *sums = calloc(x->op->m * n, sizeof *sums);
    require(sums);
    struct matrix asked = {0};
    for (int64_t i = 0; i < x->op->m; i++) {
        for (int64_t j = 0; j < n; j++) {
            struct sum sum = sum_of(x, i, j);
            sums[i * n + j] = sum.value;
            if (sum.tolerance == 0 || !isfinite(sum.value))
                continue;
            if (!asked.data)
                asked = ask_for_sums(client, x);
            sums[i * n + j] = matrix_get(&asked, i, j);
            check_between(x, "sum", i, j, sums[i * n + j], sum.value - sum.tolerance,
                          sum.value + sum.tolerance);
        }
    }
    matrix_destroy(&asked);
    return sums;
}

/* ---- After the sum ---- */

/* In forms that do not cancel for negative x. */
static double activate(amxgemm_activation activation, double x)
{
    if (activation != AMXGEMM_ACT_NONE && x == -INFINITY)
        return 0;
    switch (activation) {
    case AMXGEMM_ACT_RELU:
        return x < 0 ? 0 : x;
    case AMXGEMM_ACT_GELU:
        return x * erfc(-x / M_SQRT2) / 2;
    case AMXGEMM_ACT_GELU_TANH:
        return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case AMXGEMM_ACT_SILU:
        return x / (1 + exp(-x));
    default:
        return x;
    }
}

/* What follows the sum reads, as it was before the op ran. */
struct epilogue {
    struct matrix a_scales, bias, mul, old_c;
};

static struct matrix snapshot(const void *data, amxgemm_dtype dtype, int64_t rows, int64_t columns,
                              int64_t ld)
{
    struct matrix view = matrix_view((void *)data, dtype, rows, columns, ld);
    return data ? matrix_clone(&view) : view;
}

static double finish(const amxgemm_op *op, const struct epilogue *inputs, int64_t i, int64_t j,
                     float value)
{
    if (op->mul)
        value *= (float)matrix_get(&inputs->mul, i, j);
    if (op->beta != 0)
        value += op->beta * (float)matrix_get(&inputs->old_c, i, j);
    return oracle_round(op->c_dtype, value);
}

static void check_element(const struct operands *x, const struct epilogue *inputs, int64_t i,
                          int64_t j, double sum, double actual)
{
    const amxgemm_op *op = x->op;
    if (op->c_dtype == AMXGEMM_S32) {
        check_between(x, "C", i, j, actual, sum, sum);
        return;
    }
    float factor = op->alpha * (op->a_scales ? (float)matrix_get(&inputs->a_scales, 0, i) : 1);
    float value = (float)sum * factor;
    if (op->bias)
        value += (float)matrix_get(&inputs->bias, 0, j);

    /* Each later step is monotonic, so the ends of the activation's range bound C. */
    double activated = activate(op->activation, value);
    bool exact = op->activation <= AMXGEMM_ACT_RELU || !isfinite(value);
    double tolerance = exact ? 0 : fmax(1e-6 * fabs(activated), 1e-7);
    check_between(x, "C", i, j, actual, finish(op, inputs, i, j, (float)(activated - tolerance)),
                  finish(op, inputs, i, j, (float)(activated + tolerance)));
}

void assert_op_is_right(amxgemm_client *client, const struct known_weight *w, const amxgemm_op *op)
{
    struct operands x = operands_create(w, op);
    double *sums = settle_sums(client, &x);
    struct epilogue inputs = {
        .a_scales = snapshot(op->a_scales, AMXGEMM_F32, 1, op->m, 0),
        .bias = snapshot(op->bias, AMXGEMM_F32, 1, w->n, 0),
        .mul = snapshot(op->mul, op->c_dtype, op->m, w->n, op->ldmul),
        .old_c = snapshot(op->c, op->c_dtype, op->m, w->n, op->ldc),
    };
    assert_ok(amxgemm_matmul(client, op));

    struct matrix c = matrix_view(op->c, op->c_dtype, op->m, w->n, op->ldc);
    for (int64_t i = 0; i < op->m; i++)
        for (int64_t j = 0; j < w->n; j++)
            check_element(&x, &inputs, i, j, sums[i * w->n + j], matrix_get(&c, i, j));
    matrix_destroy(&inputs.a_scales);
    matrix_destroy(&inputs.bias);
    matrix_destroy(&inputs.mul);
    matrix_destroy(&inputs.old_c);
    free(sums);
    operands_destroy(&x);
}
