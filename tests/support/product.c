/* The oracle: a plain loop in double, which holds every integer sum exactly. */
#include "tests/support/matrix.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define F32_ROUNDOFF 0x1p-24

/* To bf16's eight significant bits, ties to even; subnormals count as zero. */
static double as_bf16(double value)
{
    if (!isnormal(value))
        return value;
    const uint64_t unit = UINT64_C(1) << (DBL_MANT_DIG - 8);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + unit / 2 - !(bits & unit)) & -unit;
    double rounded;
    memcpy(&rounded, &bits, sizeof rounded);
    return fabs(rounded) < 0x1p-126 ? 0 : rounded;
}

static double *to_doubles(const struct matrix *matrix, amxgemm_dtype computed_in)
{
    double *values = calloc(matrix->rows * matrix->columns + 1, sizeof *values);
    if (!values)
        abort();
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int64_t column = 0; column < matrix->columns; column++) {
            double value = matrix_get(matrix, row, column);
            values[row * matrix->columns + column] =
                computed_in == AMXGEMM_BF16 ? as_bf16(value) : value;
        }
    }
    return values;
}

static bool element_is_right(const struct product *product, const double *a, const double *w,
                             int64_t i, int64_t j)
{
    int64_t k = product->a->columns;
    double sum = 0;
    double magnitude = 0;
    for (int64_t p = 0; p < k; p++) {
        sum += a[i * k + p] * w[j * k + p];
        magnitude += fabs(a[i * k + p] * w[j * k + p]);
    }
    double old = product->beta == 0 ? 0 : product->beta * matrix_get(product->old_c, i, j);
    double expected = product->alpha * sum + old;

    /* With random signs, the errors of a sum stay near one rounding of its terms' magnitudes,
     * however long it is. The conversion, the scaling and the addition round once more each. */
    double summing = product->w->dtype == AMXGEMM_S8 ? 0 : 8 * fabsf(product->alpha) * magnitude;
    double scaling = 3 * (fabs(product->alpha * sum) + fabs(old));
    double tolerance = product->c->dtype == AMXGEMM_S32 ? 0 : F32_ROUNDOFF * (summing + scaling);

    double actual = matrix_get(product->c, i, j);
    if (fabs(actual - expected) <= tolerance)
        return true;
    fprintf(stderr,
            "C[%ld][%ld] of M=%ld K=%ld N=%ld, types %d x %d: %.9g, expected %.9g +- %.2g\n", i, j,
            product->a->rows, k, product->w->rows, product->a->dtype, product->w->dtype, actual,
            expected, tolerance);
    return false;
}

bool product_is_right(const struct product *product)
{
    double *a = to_doubles(product->a, product->w->dtype);
    double *w = to_doubles(product->w, product->w->dtype);
    bool right = true;
    for (int64_t i = 0; right && i < product->a->rows; i++)
        for (int64_t j = 0; right && j < product->w->rows; j++)
            right = element_is_right(product, a, w, i, j);
    free(a);
    free(w);
    return right;
}
