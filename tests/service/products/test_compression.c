/* What --compress does to a daemon's memory, and that clients see no other difference. */
#include "tests/service/harness/service.h"

/* Several strips, several huge pages, and a last panel and parcel that are not full. */
static const struct shape large = {5, 2100, 3000};
static const struct types bf16_types = {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32};

static void restart_with_flag(struct service *service, const char *flag, const char *value)
{
    service->setup = daemon_setup_with(service->setup, flag, value);
    service_revive(service, SIGTERM);
}

static bool is_compressed(const struct service *service, const char *name)
{
    json_t *list = daemon_report(&service->daemon, WIRE_LIST);
    json_t *found = NULL;
    size_t i;
    json_t *weight;
    json_array_foreach (json_object_get(list, "weights"), i, weight)
        if (strcmp(json_string_value(json_object_get(weight, "name")), name) == 0)
            found = json_object_get(weight, "compressed");
    require(json_is_boolean(found));
    bool compressed = json_is_true(found);
    json_decref(list);
    return compressed;
}

static void assert_same_bits(struct service *service, const struct problem *problem,
                             const char *name)
{
    struct matrix c = matrix_create(AMXGEMM_F32, problem->c.rows, problem->c.columns, 0, 0);
    amxgemm_op op = op_of(look_up(service->client, name).id, &problem->a, &c);
    assert_ok(amxgemm_matmul(service->client, &op));
    assert_true(matrix_has_same_bits(&c, &problem->c));
    matrix_destroy(&c);
}

/* The same values with another hash, so that they are packed again. */
static void register_by_way_of_f32(struct service *service, const char *name,
                                   const struct matrix *w)
{
    struct matrix wide = matrix_create(AMXGEMM_F32, w->rows, w->columns, 0, 0);
    for (int64_t j = 0; j < w->rows; j++)
        for (int64_t i = 0; i < w->columns; i++)
            matrix_set(&wide, j, i, matrix_get(w, j, i));
    amxgemm_weight_desc desc = desc_of(name, &wide, AMXGEMM_NK);
    desc.store_as = AMXGEMM_BF16;
    register_desc(service->client, desc);
    matrix_destroy(&wide);
}

static void both_kinds_give_the_same_bits_and_outlive_a_change_of_flag(void **state)
{
    struct service *service = *state;
    restart_with_flag(service, "--compress", "off");
    struct problem problem = service_named_problem(service, "plain", bf16_types, large);
    assert_solves(service->client, &problem);
    int64_t plain_bytes = daemon_figure(&service->daemon, "packed_bytes");

    restart_with_flag(service, "--compress", "on");
    register_by_way_of_f32(service, "compressed", &problem.w);
    int64_t bytes = daemon_figure(&service->daemon, "packed_bytes") - plain_bytes;
    assert_in_range(bytes, plain_bytes * 75 / 100, plain_bytes * 79 / 100);
    assert_int_equal(look_up(service->client, "compressed").packed_bytes, bytes);
    assert_same_bits(service, &problem, "compressed");

    restart_with_flag(service, "--compress", "off");
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), plain_bytes + bytes);
    assert_true(is_compressed(service, "compressed") && !is_compressed(service, "plain"));
    assert_same_bits(service, &problem, "compressed");
    assert_same_bits(service, &problem, "plain");

    json_t *page = daemon_report(&service->daemon, WIRE_PLANS); /* they are tuned apart */
    json_t *kinds = json_object_get(page, "plans");
    assert_true(json_is_true(json_object_get(json_array_get(kinds, 0), "compressed")));
    assert_true(json_is_false(json_object_get(json_array_get(kinds, 1), "compressed")));
    json_decref(page);
    problem_destroy(&problem);
}

static void with_32_bit_activations_it_gives_the_bits_of_f32(void **state)
{
    struct service *service = *state;
    restart_with_flag(service, "--compress", "on");
    struct problem problem = problem_create(service->client, &service->random,
                                            (struct types){AMXGEMM_BF16, AMXGEMM_F32, AMXGEMM_F32},
                                            (struct shape){15, 1100, 190});
    amxgemm_weight_desc desc = desc_of("halved", &problem.w, AMXGEMM_NK);
    desc.activation_bits = 32;
    register_desc(service->client, desc);
    desc = desc_of(NULL, &problem.w, AMXGEMM_NK);
    desc.store_as = AMXGEMM_F32;
    problem.op.weight = register_desc(service->client, desc);
    assert_ok(amxgemm_matmul(service->client, &problem.op));

    service_revive(service, SIGTERM);
    assert_true(is_compressed(service, "halved"));
    assert_int_equal(look_up(service->client, "halved").activation_bits, 32);
    assert_same_bits(service, &problem, "halved");
    problem_destroy(&problem);
}

static void a_weight_that_would_save_little_is_kept_plain(void **state)
{
    struct service *service = *state;
    restart_with_flag(service, "--compress", "off");
    struct problem problem = problem_create(service->client, &service->random, bf16_types, large);
    for (int64_t at = 64 * large.k; at < large.n * large.k; at += 2)
        ((uint16_t *)problem.w.data)[at] = 0; /* pruned, but for the first two panels */
    problem.op.weight = register_matrix(service->client, "plain", &problem.w);
    assert_ok(amxgemm_matmul(service->client, &problem.op));

    restart_with_flag(service, "--compress", "on");
    register_matrix(service->client, "pruned", &problem.w);
    assert_false(is_compressed(service, "pruned"));
    assert_int_equal(look_up(service->client, "pruned").packed_bytes,
                     look_up(service->client, "plain").packed_bytes);
    service_revive(service, SIGTERM); /* which checks its checksum */
    assert_same_bits(service, &problem, "pruned");
    problem_destroy(&problem);
}

static void the_budget_is_charged_only_what_is_kept(void **state)
{
    struct service *service = *state;
    restart_with_flag(service, "--compress", "on");
    restart_with_flag(service, "--memory-limit", "22M"); /* two plain ones take 24.2 */
    struct problem problem = service_named_problem(service, "first", bf16_types, large);
    assert_int_equal(daemon_figure(&service->daemon, "huge_eligible_bytes"), 8 << 20); /* of 9.2 */
    amxgemm_weight_id second = register_matrix(service->client, "second", &problem.w);
    assert_ok(amxgemm_unregister(service->client, second));
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), 0);
    assert_int_equal(daemon_figure(&service->daemon, "huge_eligible_bytes"), 0);
    assert_int_equal(daemon_figure(&service->daemon, "huge_bytes"), 0);
    problem_destroy(&problem);
}

static int64_t l3_bytes(void)
{
    char text[32] = "0";
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re");
    require(!file || (fgets(text, sizeof text, file) && fclose(file) == 0));
    return 1024 * strtol(text, NULL, 10);
}

static void by_default_it_is_for_large_weights_beyond_the_cache_on_avx512_and_amx(void **state)
{
    struct service *service = *state;
    struct matrix w = matrix_random(&service->random, AMXGEMM_BF16, 1024, 512);
    struct matrix half = matrix_rows(&w, 0, 512);
    register_matrix(service->client, "first", &w);
    int64_t cache_bytes = l3_bytes();
    assert_true(!is_compressed(service, "first") || cache_bytes < 2 << 20);

    struct matrix ballast = matrix_create(AMXGEMM_S8, cache_bytes / 4096 + 1, 4096, 0, 0);
    register_matrix(service->client, "ballast", &ballast);
    matrix_destroy(&ballast);
    matrix_set(&w, 0, 0, 2);
    register_matrix(service->client, "large", &w);
    register_matrix(service->client, "small", &half);
    json_t *status = daemon_status(&service->daemon);
    const char *isa = json_string_value(json_object_get(status, "isa"));
    bool gains = strcmp(isa, "avx512") == 0 || strcmp(isa, "amx") == 0;
    assert_string_equal(json_string_value(json_object_get(status, "compress")),
                        gains ? "auto" : "off");
    json_decref(status);
    assert_int_equal(is_compressed(service, "large"), gains);
    assert_false(is_compressed(service, "small") || is_compressed(service, "ballast"));

    restart_with_flag(service, "--isa", "portable");
    matrix_set(&w, 0, 0, 4);
    register_matrix(service->client, "later", &w);
    assert_false(is_compressed(service, "later"));
    matrix_destroy(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(both_kinds_give_the_same_bits_and_outlive_a_change_of_flag),
        MANAGED_TEST(with_32_bit_activations_it_gives_the_bits_of_f32),
        MANAGED_TEST(a_weight_that_would_save_little_is_kept_plain),
        MANAGED_TEST(the_budget_is_charged_only_what_is_kept),
        MANAGED_TEST(by_default_it_is_for_large_weights_beyond_the_cache_on_avx512_and_amx),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
