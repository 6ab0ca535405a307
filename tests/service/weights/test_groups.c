/* Groups as checkpoints have them: with scales of 16 bits, and scattered over K. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <math.h>

enum {
    N = 70
};

static const amxgemm_dtype integer_weights[] = {AMXGEMM_S4, AMXGEMM_S8};

static uint64_t bytes_of(const struct service *service, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_ok(amxgemm_lookup(service->client, name, &info));
    return info.packed_bytes;
}

/* The first is subnormal in f16, and beyond its range for bf16. */
static void round_scales(const struct known_weight *w, amxgemm_dtype dtype)
{
    for (int64_t j = 0; j < w->n; j++)
        for (int64_t i = 0; i < w->scales.columns; i++)
            matrix_set(&w->scales, j, i, oracle_round(dtype, matrix_get(&w->scales, j, i)));
    matrix_set(&w->scales, 0, 0, dtype == AMXGEMM_F16 ? 0x1.8p-20 : 0x1p-30);
}

/* Column i of the known weight is input order[i] of the registered one; or with NULL, input i. */
static void assert_reads_back(const struct service *service, const struct known_weight *w,
                              const int32_t *order)
{
    struct matrix read = known_weight_read_back(service->client, w);
    for (int64_t j = 0; j < w->n; j++)
        for (int64_t i = 0; i < w->k; i++)
            assert_true(matrix_get(&read, j, order ? order[i] : i) == known_weight_value(w, j, i));
    matrix_destroy(&read);
}

static void short_scales_change_no_bit(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (int i = 0; i < 8; i++) {
        struct weight_kind kind = {integer_weights[i % 2], i % 3 ? 32 : 192, true, i / 4};
        struct known_weight w = known_weight_create(random, kind, N, 2100 + i);
        round_scales(&w, i / 2 % 2 ? AMXGEMM_F16 : AMXGEMM_BF16);
        known_weight_register(service, &w);
        assert_reads_back(service, &w, NULL);
        for (int64_t m = 1; m < 20; m += 17) {
            const amxgemm_dtype a_dtype = m == 1 ? AMXGEMM_F32 : random_a_dtype(random, &w);
            struct layer layer = layer_create(random, &w, a_dtype, AMXGEMM_F32, m);
            matrix_set(&layer.a, 0, 99, 100); /* among floats, an outlier */
            assert_layer_is_right(service->client, &layer);
            layer_destroy(&layer);
        }
        known_weight_destroy(&w);
    }
}

static void a_weight_takes_the_bits_that_its_tables_need(void **state)
{
    static const struct {
        amxgemm_dtype scales;
        int zero_point;
        double bits;
    } cases[] = {{AMXGEMM_F16, 0, 4.5},
                 {AMXGEMM_BF16, 0, 4.5},
                 {AMXGEMM_F16, 1, 4.75},
                 {AMXGEMM_F32, 1, 5.25}};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct known_weight w = known_weight_create(
            &service->random, (struct weight_kind){AMXGEMM_S4, 32, true, true}, 256, 2048);
        round_scales(&w, cases[i].scales);
        matrix_fill(&w.zero_points, 0);
        matrix_set(&w.zero_points, w.n - 1, w.zero_points.columns - 1, cases[i].zero_point);
        known_weight_register_as(service->client, &service->random, &w, "w", 0);
        assert_true(fabs((double)bytes_of(service, "w") * 8 / (double)(w.n * w.k) - cases[i].bits) <
                    0.07);
        assert_ok(amxgemm_unregister(service->client, w.id));
        known_weight_destroy(&w);
    }
}

/* Deals the inputs to the groups at random. Within a group they stay in rising order. */
static void scatter(struct random *random, const struct known_weight *w, int32_t *group_index,
                    int32_t *order)
{
    for (int64_t i = 0; i < w->k; i++) {
        const int64_t other = random_between(random, 0, i);
        group_index[i] = group_index[other];
        group_index[other] = (int32_t)(i / w->kind.group_size);
    }
    for (int32_t group = 0; group < w->scales.columns; group++)
        for (int32_t i = 0; i < w->k; i++)
            if (group_index[i] == group)
                *order++ = i;
}

static struct matrix spread(const struct matrix *sorted, const int32_t *order)
{
    struct matrix out = matrix_create(sorted->dtype, sorted->rows, sorted->columns, 0, 0);
    for (int64_t row = 0; row < out.rows; row++)
        for (int64_t i = 0; i < out.columns; i++)
            matrix_set(&out, row, order[i], matrix_get(sorted, row, i));
    return out;
}

static amxgemm_weight_id register_with(struct service *service, const struct known_weight *w,
                                       amxgemm_weight_desc options)
{
    struct matrix memory;
    amxgemm_layout layout = random_between(&service->random, AMXGEMM_NK, AMXGEMM_KN);
    amxgemm_weight_desc desc = known_weight_describe(w, &service->random, layout, &memory);
    desc.group_index = options.group_index;
    desc.store_as = options.store_as;
    desc.activation_bits = options.activation_bits;
    amxgemm_weight_id id = register_desc(service->client, desc);
    matrix_destroy(&memory);
    return id;
}

static void scattered_groups_give_the_bits_of_sorted_ones(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (int i = 0; i < 8; i++) {
        int32_t group_index[1111] = {0};
        int32_t order[COUNT(group_index)] = {0};
        struct weight_kind kind = {integer_weights[i % 2], i % 3 ? 128 : 32, true, true};
        struct known_weight w = known_weight_create(random, kind, N, COUNT(order) - i);
        round_scales(&w, i < 4 ? AMXGEMM_F16 : AMXGEMM_F32);
        scatter(random, &w, group_index, order);
        struct known_weight scattered = w;
        scattered.data = spread(&w.data, order);

        amxgemm_weight_desc options = {.activation_bits = i / 2 % 2 ? 16 : 8,
                                       .store_as = i == 4 ? AMXGEMM_S8 : 0};
        w.id = register_with(service, &w, options);
        struct layer layer =
            layer_create(random, &w, random_a_dtype(random, &w), AMXGEMM_F32, 1 + 5 * i);
        assert_ok(amxgemm_matmul(service->client, &layer.op));

        options.group_index = group_index;
        w.id = register_with(service, &scattered, options);
        assert_reads_back(service, &w, order);
        struct matrix a = spread(&layer.a, order);
        amxgemm_op op = op_of(w.id, &a, &layer.old_c);
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_true(matrix_has_same_bits(&layer.c, &layer.old_c));

        options = (amxgemm_weight_desc){.group_index = group_index, .store_as = AMXGEMM_F32};
        w.id = register_with(service, &scattered, options);
        assert_reads_back(service, &w, order);
        matrix_destroy(&a);
        matrix_destroy(&scattered.data);
        layer_destroy(&layer);
        known_weight_destroy(&w);
    }
}

static void a_group_index_is_checked_and_is_part_of_the_content(void **state)
{
    struct service *service = *state;
    struct matrix data = matrix_random(&service->random, AMXGEMM_S8, 2, 34);
    int32_t group_index[34] = {1, 1};
    amxgemm_weight_desc desc = desc_of("w", &data, AMXGEMM_NK);
    desc.group_size = 32;
    desc.group_index = group_index;
    amxgemm_weight_id id = register_desc(service->client, desc);
    assert_int_equal(register_desc(service->client, desc), id);

    group_index[2] = 1;
    assert_fails(amxgemm_register(service->client, &desc, &id), UNSUPPORTED,
                 "group 1 more than its 2 columns");
    group_index[0] = 0;
    assert_fails(amxgemm_register(service->client, &desc, &id), EXISTS, "other content");
    group_index[5] = -1;
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID, "group_index[5] is -1");
    group_index[5] = 2;
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID, "must be 0 to 1");
    desc.dtype = AMXGEMM_F8_E4M3;
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID, "dtype is fp8");
    matrix_destroy(&data);
}

int main(void)
{
    const struct CMUnitTest on_each[] = {
        SERVICE_TEST(short_scales_change_no_bit),
        SERVICE_TEST(scattered_groups_give_the_bits_of_sorted_ones),
    };
    const struct CMUnitTest once[] = {
        SERVICE_TEST(a_weight_takes_the_bits_that_its_tables_need),
        SERVICE_TEST(a_group_index_is_checked_and_is_part_of_the_content),
    };
    return variant_run_tests(on_each, COUNT(on_each)) | cmocka_run_group_tests(once, NULL, NULL);
}
