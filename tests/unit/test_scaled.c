/* Every scaled kernel gives the portable one's bits, which the service tests hold to the
 * documented ones. Likewise for the epilogue in each width of vector. */
#include "tests/unit/rig.h"

static void assert_same_as_portable(const struct rig *rig, struct random *random,
                                    const struct matrix *a, const struct matrix *w)
{
    const struct kernel *portable = method_kernel(rig->method, ISA_PORTABLE, 0);
    struct rig twin = rig_create(rig->method, portable, 1, rig_settings(portable, BACKEND_NATIVE));
    struct matrix c =
        matrix_random(random, AMXGEMM_F32 + random_between(random, 0, 2), a->rows, w->rows);
    struct matrix expected = matrix_clone(&c);
    struct matrix mul = matrix_random(random, c.dtype, c.rows, c.columns);
    struct matrix bias = matrix_random(random, AMXGEMM_F32, 1, c.columns);
    struct rig_weight weight = rig_pack(rig, w, random_size(random, w->rows));

    struct row_group group = rig_group(a, &c, 0.125F, (float)random_between(random, 0, 1));
    group.activation = random_between(random, AMXGEMM_ACT_NONE, AMXGEMM_ACT_SILU);
    group.bias = bias.data;
    group.mul = mul.data;
    group.mul_stride_bytes = mul.ld * element_bytes(mul.dtype);
    rig_run(rig, &weight, &group, 1);
    group.c = expected.data;
    rig_run(&twin, &weight, &group, 1);
    assert_true(matrix_has_same_bits(&expected, &c) && matrix_gaps_are_untouched(&c));

    struct matrix *all[] = {&c, &expected, &mul, &bias, &weight.memory};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
    rig_destroy(&twin);
}

static void check_shape(const struct rig *rig, struct random *random, int64_t m, int64_t k,
                        int64_t n)
{
    struct matrix a = matrix_random(random, AMXGEMM_F32 + random_between(random, 0, 2), m, k);
    struct matrix w = matrix_random(random, AMXGEMM_S8, n, k);
    rig_plant_outliers(rig, &a, random);
    assert_same_as_portable(rig, random, &a, &w);
    matrix_destroy(&a);
    matrix_destroy(&w);
}

static void random_shapes_give_the_same_bits(void **state)
{
    struct random random = random_seeded(61);
    for (int round = 0; round < 80; round++) {
        int64_t m = random_size(&random, 100);
        int64_t n = random_size(&random, 600);
        check_shape(*state, &random, m, random_size(&random, smaller(5000, 4 * MIB / (m * n))), n);
    }
}

static void so_does_every_row_count_of_a_tile_with_every_size_of_group(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(62);
    for (int64_t m = 1; m <= rig->kernel->mr + 1; m++)
        for (int64_t n = 33; n < 33 + RIG_GROUP_SIZES; n++)
            check_shape(rig, &random, m, 290, n);
}

static void so_do_the_extremes_which_would_overflow_16_bits(void **state)
{
    struct random random = random_seeded(63);
    for (int signs = 0; signs < 4; signs++) {
        struct matrix a = matrix_create(AMXGEMM_F32, 5, 1024, 0, 0);
        struct matrix w = matrix_create(AMXGEMM_S8, 8 * RIG_GROUP_SIZES, a.columns, 0, 0);
        matrix_fill(&a, signs & 1 ? 0x1p-7 : -0x1p-7);
        matrix_fill(&w, signs & 2 ? 127 : -128);
        assert_same_as_portable(*state, &random, &a, &w);
        matrix_destroy(&a);
        matrix_destroy(&w);
    }
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(random_shapes_give_the_same_bits, SCALED_KERNELS),
        KERNEL_TEST(so_does_every_row_count_of_a_tile_with_every_size_of_group, SCALED_KERNELS),
        KERNEL_TEST(so_do_the_extremes_which_would_overflow_16_bits, SCALED_KERNELS),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
