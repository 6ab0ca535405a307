/* A weight of any size keeps its values on the way in and out, and takes little more room. */
#include "tests/service/harness/service.h"

static const amxgemm_dtype stored_types[] = {AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_S8};

static void check_both_layouts(struct service *service, struct types types, int64_t k, int64_t n)
{
    struct matrix a = matrix_random(&service->random, types.a, 1, k);
    struct matrix w = matrix_random(&service->random, types.w, n, k);
    struct matrix kn = transpose_of(&service->random, &w);
    struct matrix c = matrix_create(types.c, 2, n, 0, 0);
    struct matrix by_nk = matrix_rows(&c, 0, 1);
    struct matrix by_kn = matrix_rows(&c, 1, 1);

    amxgemm_op op = op_of(register_matrix(service->client, NULL, &w), &a, &by_nk);
    assert_ok(amxgemm_matmul(service->client, &op));
    op = op_of(register_desc(service->client, desc_of(NULL, &kn, AMXGEMM_KN)), &a, &by_kn);
    assert_ok(amxgemm_matmul(service->client, &op));
    assert_true(product_is_right(&(struct product){&a, &w, &by_nk, .alpha = 1}));
    assert_true(matrix_has_same_bits(&by_kn, &by_nk));

    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&kn);
    matrix_destroy(&c);
}

/* A strip is 4 MiB, and the third reuses the first one's buffer. */
static void a_weight_of_several_strips_is_whole(void **state)
{
    check_both_layouts(*state, f32_types, 1001, 2100);
    check_both_layouts(*state, (struct types){AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32}, 4001, 2100);
}

/* Their sums fill whole huge pages, which are written to long before the strips reach them. */
static void millions_of_integer_channels_keep_their_sums(void **state)
{
    check_both_layouts(*state, (struct types){AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32}, 5, 2200000);
}

static void strips_may_be_narrower_than_a_panel(void **state)
{
    const struct types bf16_types = {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32};
    check_both_layouts(*state, bf16_types, 70001, 61); /* 29 channels in each */
    check_both_layouts(*state, f32_types, 530001, 3);  /* and 1 */
}

static void check_rows(struct service *service, amxgemm_dtype dtype, int64_t k, int64_t count)
{
    struct matrix w = matrix_random(&service->random, dtype, 70, k);
    struct matrix out = matrix_create(AMXGEMM_F32, count, k, 0, 0);
    int64_t *rows = test_malloc(count * sizeof *rows);
    for (int64_t i = 0; i < count; i++)
        rows[i] = random_between(&service->random, 0, w.rows - 1);

    amxgemm_weight_id id = register_matrix(service->client, NULL, &w);
    assert_ok(amxgemm_read_rows(service->client, id, rows, count, (float *)out.data));
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < k; j++)
            assert_true(matrix_get(&out, i, j) == matrix_get(&w, rows[i], j));
    assert_true(matrix_gaps_are_untouched(&out));
    test_free(rows);
    matrix_destroy(&w);
    matrix_destroy(&out);
}

static void rows_are_read_back_exactly(void **state)
{
    for (size_t i = 0; i < COUNT(stored_types); i++) {
        check_rows(*state, stored_types[i], 131, 0);
        check_rows(*state, stored_types[i], 131, 1);
        check_rows(*state, stored_types[i], 131, 200);
        check_rows(*state, stored_types[i], 3, 20000); /* more than one message holds */
    }
}

static size_t packed_bytes(struct service *service, amxgemm_dtype dtype, int64_t n, int64_t k)
{
    struct matrix w = matrix_create(dtype, n, k, 0, 0);
    amxgemm_weight_id id = register_matrix(service->client, "w", &w);
    size_t bytes = look_up(service->client, "w").packed_bytes;
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), bytes);
    assert_ok(amxgemm_unregister(service->client, id));
    matrix_destroy(&w);
    return bytes;
}

static void a_large_weight_grows_by_under_two_percent(void **state)
{
    const int64_t n = 3001;
    const int64_t k = 3050;
    for (size_t i = 0; i < COUNT(stored_types); i++) {
        int64_t source = n * k * element_bytes(stored_types[i]);
        assert_in_range(packed_bytes(*state, stored_types[i], n, k), source, source + source / 50);
    }
}

static void a_small_weight_is_not_rounded_to_a_huge_page(void **state)
{
    assert_int_equal(packed_bytes(*state, AMXGEMM_F32, 1, 1), 4096);
    assert_int_equal(packed_bytes(*state, AMXGEMM_BF16, 256, 256), 256 * 256 * 2 + 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_weight_of_several_strips_is_whole),
        SERVICE_TEST(millions_of_integer_channels_keep_their_sums),
        SERVICE_TEST(strips_may_be_narrower_than_a_panel),
        SERVICE_TEST(rows_are_read_back_exactly),
        SERVICE_TEST(a_large_weight_grows_by_under_two_percent),
        SERVICE_TEST(a_small_weight_is_not_rounded_to_a_huge_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
