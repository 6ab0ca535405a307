/* Every kernel gives the right product, for any shape, stride and alignment. */
#include "tests/unit/rig.h"

static void check_product(const struct rig *rig, struct random *random, struct types types,
                          int64_t m, int64_t k, int64_t n)
{
    static const float alphas[] = {1, 1, -0.75F, 3.1F};
    static const float betas[] = {0, 0, 1, -0.3F};
    bool bare = types.c == AMXGEMM_S32;
    float alpha = bare ? 1 : alphas[random_between(random, 0, COUNT(alphas) - 1)];
    float beta = bare ? 0 : betas[random_between(random, 0, COUNT(betas) - 1)];

    struct matrix a = matrix_random(random, types.a, m, k);
    struct matrix w = matrix_random(random, types.w, n, k);
    struct matrix c = matrix_random(random, types.c, m, n);
    struct matrix old_c = matrix_clone(&c);
    struct rig_weight weight = rig_pack(rig, &w, random_size(random, n));
    struct row_group group = rig_group(&a, &c, alpha, beta);
    rig_run(rig, &weight, &group, 1);

    assert_true(product_is_right(&(struct product){&a, &w, &c, &old_c, alpha, beta}));
    assert_true(matrix_gaps_are_untouched(&c));
    struct matrix *all[] = {&a, &w, &c, &old_c, &weight.memory};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
}

static void random_shapes_of_every_type_are_right(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(1);
    for (const struct types *types = all_types; types < all_types + all_types_count; types++) {
        for (int round = 0; types->w == rig->method->format->dtype && round < 60; round++) {
            int64_t m = random_size(&random, 300);
            int64_t n = random_size(&random, 600);
            int64_t k = random_size(&random, smaller(5000, 8 * MIB / (m * n)));
            check_product(rig, &random, *types, m, k, n);
        }
    }
}

static void every_row_count_of_a_tile_is_right(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(2);
    for (int64_t m = 1; m <= 2 * rig->kernel->mr + 1; m++) {
        check_product(rig, &random, rig_types(rig), m, 130, 70);
        check_product(rig, &random, rig_types(rig), m, 9, 70); /* K within one chunk */
    }
}

static void k_around_every_unit_is_right(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(3);
    int64_t word = rig->method->format->chunk_elements / CHUNK_WORDS;
    int64_t slice = rig->kernel->kc * CHUNK_WORDS * word;
    const int64_t units[] = {2 * word, CHUNK_WORDS * word, slice, 2 * slice};
    for (size_t i = 0; i < COUNT(units); i++)
        for (int64_t k = units[i] - 1; k <= units[i] + 1; k++)
            check_product(rig, &random, rig_types(rig), 7, k, 33);
}

static void n_around_panels_and_blocks_is_right(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(4);
    const int64_t units[] = {16, NR, MAX_NC * NR};
    for (size_t i = 0; i < COUNT(units); i++)
        for (int64_t n = units[i] - 1; n <= units[i] + 1; n++)
            check_product(rig, &random, rig_types(rig), 5, 70, n);
}

static void tails_leave_the_gaps_of_c_alone(void **state)
{
    const struct rig *rig = *state;
    struct types types = rig_types(rig);
    struct random random = random_seeded(5);
    const int64_t shapes[][3] = {{64, 576, 64}, {1, 66, 108}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct matrix a = matrix_random(&random, types.a, shapes[i][0], shapes[i][1]);
        struct matrix w = matrix_random(&random, types.w, shapes[i][2], shapes[i][1]);
        struct matrix c = matrix_create(types.c, a.rows, w.rows, w.rows + 5, 20);
        rig_multiply(rig, &a, &w, &c);
        assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
        assert_true(matrix_gaps_are_untouched(&c));
        matrix_destroy(&a);
        matrix_destroy(&w);
        matrix_destroy(&c);
    }
}

static void a_small_cache_gives_a_short_l2_kc_and_the_right_result(void **state)
{
    const struct rig *usual = *state;
    struct engine_settings settings = usual->settings;
    settings.cpu.l2_bytes = 128 * KIB;
    struct rig rig = rig_create(usual->method, usual->kernel, 2, settings);
    struct random random = random_seeded(6);
    check_product(&rig, &random, rig_types(&rig), 50, 9001, 70);
    rig_destroy(&rig);
}

static void far_more_threads_than_cores_get_it_right(void **state)
{
    const struct rig *usual = *state;
    struct rig rig = rig_create(usual->method, usual->kernel, 128, usual->settings);
    struct random random = random_seeded(8);
    check_product(&rig, &random, rig_types(&rig), 70, 600, 420);
    check_product(&rig, &random, rig_types(&rig), 2, 300, 9000);
    rig_destroy(&rig);
}

static void a_long_k_with_little_output_is_split_among_threads(void **state)
{
    const struct rig *usual = *state;
    struct rig rig = rig_create(usual->method, usual->kernel, 11, usual->settings);
    struct random random = random_seeded(9);
    const int64_t shapes[][3] = {{1, 65000, 1}, {3, 40001, 70}, {usual->kernel->mr + 3, 30000, 20}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct rig_weight weight = {.packed = rig_layout(AMXGEMM_S8, shapes[i][2], shapes[i][1])};
        assert_true(rig_plan(&rig, &weight, &(struct row_group){.rows = shapes[i][0]}).k_parts > 1);
        for (const struct types *types = all_types; types < all_types + all_types_count; types++)
            if (types->w == AMXGEMM_S8)
                check_product(&rig, &random, *types, shapes[i][0], shapes[i][1], shapes[i][2]);
    }
    rig_destroy(&rig);
}

static void packed_rows_read_back_exactly(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(7);
    struct matrix w = matrix_random(&random, rig->method->format->dtype, 70, 131);
    struct matrix row = matrix_create(AMXGEMM_F32, 1, w.columns, 0, 1);
    struct rig_weight weight = rig_pack(rig, &w, 7);
    for (int64_t channel = 0; channel < w.rows; channel++) {
        packed_weight_read_row(&weight.packed, channel, row.data);
        for (int64_t i = 0; i < w.columns; i++)
            assert_true(matrix_get(&row, 0, i) == matrix_get(&w, channel, i));
    }
    assert_true(matrix_gaps_are_untouched(&row));
    matrix_destroy(&w);
    matrix_destroy(&row);
    matrix_destroy(&weight.memory);
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(random_shapes_of_every_type_are_right, UNSCALED_KERNELS),
        KERNEL_TEST(every_row_count_of_a_tile_is_right, UNSCALED_KERNELS),
        KERNEL_TEST(k_around_every_unit_is_right, UNSCALED_KERNELS),
        KERNEL_TEST(n_around_panels_and_blocks_is_right, UNSCALED_KERNELS),
        KERNEL_TEST(tails_leave_the_gaps_of_c_alone, UNSCALED_KERNELS),
        KERNEL_TEST(a_small_cache_gives_a_short_l2_kc_and_the_right_result, UNSCALED_KERNELS),
        KERNEL_TEST(far_more_threads_than_cores_get_it_right, UNSCALED_KERNELS),
        KERNEL_TEST(a_long_k_with_little_output_is_split_among_threads, AMXGEMM_S8),
        KERNEL_TEST(packed_rows_read_back_exactly, UNSCALED_KERNELS),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
