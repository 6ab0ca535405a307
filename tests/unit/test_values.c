/* Every kernel is right for the values that other libraries have got wrong. */
#include "tests/unit/rig.h"

#include <math.h>

/* Multiplies m x k of one value by 17 x k of another into a C of NaNs; all of C must be `expected`.
 */
static void check_uniform(const struct rig *rig, struct types types, int64_t m, int64_t k,
                          double a_value, double w_value, double expected)
{
    struct matrix a = matrix_create(types.a, m, k, 0, 0);
    struct matrix w = matrix_create(types.w, 17, k, 0, 0);
    struct matrix c = matrix_create(types.c, m, w.rows, 0, 0);
    matrix_fill(&a, a_value);
    matrix_fill(&w, w_value);
    rig_multiply(rig, &a, &w, &c);
    for (int64_t i = 0; i < c.rows * c.columns; i++) {
        double actual = matrix_get(&c, i / c.columns, i % c.columns);
        if (actual != expected && !(isnan(actual) && isnan(expected)))
            fail_with("%a x %a over k %ld is %a, not %a", a_value, w_value, k, actual, expected);
    }
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
}

static void old_output_is_not_read_when_beta_is_zero(void **state)
{
    const struct rig *rig = *state;
    struct types types = {rig->method->format->dtype, rig->method->format->dtype, AMXGEMM_F32};
    check_uniform(rig, types, 17, 17, 1, 1, 17);
}

static void nans_in_other_rows_and_gaps_stay_there(void **state)
{
    const struct rig *rig = *state;
    struct types types = rig_types(rig);
    struct matrix a = matrix_create(types.a, 32, 33, 40, 0);
    struct matrix w = matrix_create(types.w, 64, 33, 40, 0);
    struct matrix c = matrix_create(types.c, 32, 64, 0, 0);
    struct matrix first_row = matrix_rows(&a, 0, 1);
    matrix_fill(&first_row, 1);
    matrix_fill(&w, 1);
    rig_multiply(rig, &a, &w, &c);
    for (int64_t j = 0; j < c.columns; j++) {
        assert_true(matrix_get(&c, 0, j) == 33);
        assert_true(types.w == AMXGEMM_S8 || isnan(matrix_get(&c, 1, j)));
    }

    /* Nor may the NaNs linger in a workspace, where the padding of a shorter K would meet them. */
    check_uniform(rig, types, 32, 1, 1, 1, 1);
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
}

static void pairs_of_products_do_not_saturate(void **state)
{
    const struct types unsigned_a = {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32};
    for (int64_t m = 1; m <= 17; m += 16) {
        check_uniform(*state, unsigned_a, m, 2, 255, 127, 64770);
        check_uniform(*state, rig_types(*state), m, 2, -128, -128, 32768);
    }
}

static void the_longest_k_is_exact_at_the_extremes(void **state)
{
    const struct types unsigned_a = {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32};
    const struct method *method = ((const struct rig *)*state)->method;
    const struct packed_weight weight = rig_layout(AMXGEMM_S8, 1, 1);
    assert_int_equal(method->format->max_k, 131071);
    assert_int_equal(method->limit_k(&weight, &(struct row_group){.a_dtype = AMXGEMM_U8}).k, 65793);
    check_uniform(*state, rig_types(*state), 2, 131071, -128, -128, 131071.0 * 128 * 128);
    check_uniform(*state, rig_types(*state), 2, 131071, 127, -128, 131071.0 * 127 * -128);
    check_uniform(*state, unsigned_a, 2, 65793, 255, -128, 65793.0 * 255 * -128);
}

static void bf16_subnormals_count_as_zero(void **state)
{
    const double subnormal = 0x1p-127; /* 0x0040 */
    const double huge = 0x1p126;       /* 0x7E80 */
    for (int64_t k = 1; k <= 2; k++) {
        check_uniform(*state, rig_types(*state), 3, k, subnormal, huge, 0);
        check_uniform(*state, rig_types(*state), 3, k, huge, subnormal, 0);
    }
}

static void f32_subnormals_keep_their_value(void **state)
{
    check_uniform(*state, rig_types(*state), 3, 1, 0x1p-127, 0x1p126, 0.5);
    check_uniform(*state, rig_types(*state), 3, 2, 0x1p-100, 0x1p-40, 0x1p-139);
}

static void infinities_do_not_meet_the_padding(void **state)
{
    check_uniform(*state, rig_types(*state), 3, 5, INFINITY, 1, INFINITY);
    check_uniform(*state, rig_types(*state), 3, 5, 1, -INFINITY, -INFINITY);
    check_uniform(*state, rig_types(*state), 3, 5, INFINITY, 0, NAN);
}

static void f32_rounds_to_the_nearest_even_bf16(void **state)
{
    const struct types types = {AMXGEMM_BF16, AMXGEMM_F32, AMXGEMM_F32};
    check_uniform(*state, types, 1, 1, 0x1.01p0, 1, 0x1.00p0);
    check_uniform(*state, types, 1, 1, 0x1.03p0, 1, 0x1.04p0);
    check_uniform(*state, types, 1, 1, 0x1.010002p0, 1, 0x1.02p0);
    check_uniform(*state, types, 1, 1, 0x1.fffffep127, 1, INFINITY);
    check_uniform(*state, types, 1, 1, NAN, 1, NAN);
}

static void every_f16_widens_exactly(void **state)
{
    struct matrix a = matrix_create(AMXGEMM_F16, 65536, 1, 0, 0);
    struct matrix w = matrix_create(AMXGEMM_F32, 1, 1, 0, 0);
    struct matrix c = matrix_create(AMXGEMM_F32, a.rows, 1, 0, 0);
    for (int64_t bits = 0; bits < a.rows; bits++)
        ((uint16_t *)a.data)[bits] = (uint16_t)bits;
    matrix_fill(&w, 1);
    rig_multiply(*state, &a, &w, &c);
    for (int64_t i = 0; i < a.rows; i++) {
        double given = matrix_get(&a, i, 0);
        assert_true(isnan(given) ? isnan(matrix_get(&c, i, 0)) : matrix_get(&c, i, 0) == given);
    }
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(old_output_is_not_read_when_beta_is_zero, UNSCALED_KERNELS),
        KERNEL_TEST(nans_in_other_rows_and_gaps_stay_there, UNSCALED_KERNELS),
        KERNEL_TEST(pairs_of_products_do_not_saturate, AMXGEMM_S8),
        KERNEL_TEST(the_longest_k_is_exact_at_the_extremes, AMXGEMM_S8),
        KERNEL_TEST(bf16_subnormals_count_as_zero, AMXGEMM_BF16),
        KERNEL_TEST(f32_subnormals_keep_their_value, AMXGEMM_F32),
        KERNEL_TEST(infinities_do_not_meet_the_padding, AMXGEMM_BF16),
        KERNEL_TEST(infinities_do_not_meet_the_padding, AMXGEMM_F32),
        KERNEL_TEST(f32_rounds_to_the_nearest_even_bf16, AMXGEMM_BF16),
        KERNEL_TEST(every_f16_widens_exactly, AMXGEMM_F32),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
