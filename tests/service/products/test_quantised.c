/* Products with integer weights have the bits that docs/numerics.md defines, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <float.h>
#include <math.h>

static const amxgemm_dtype integer_weights[] = {AMXGEMM_S8, AMXGEMM_S4};

static void check_bare_product(struct service *service, struct weight_kind kind, struct shape shape)
{
    struct random *random = &service->random;
    struct known_weight w = service_weight(service, kind, shape.n, shape.k);
    struct layer layer = layer_create(random, &w, random_a_dtype(random, &w), AMXGEMM_F32, shape.m);
    assert_layer_is_right(service->client, &layer);
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

static void k_may_end_anywhere_in_a_group_or_step(void **state)
{
    static const int groups[] = {0, 32, 64, 96, 128, 160, 192, 256, 512};
    static const int64_t ks[] = {1,  2,   7,   31,  32,  33,  63,  64,  65,  95,  96,
                                 97, 127, 128, 129, 161, 193, 255, 256, 257, 513, 769};
    struct service *service = *state;
    struct random *random = &service->random;
    for (size_t i = 0; i < COUNT(integer_weights) * COUNT(groups); i++) {
        struct weight_kind kind = {.dtype = integer_weights[i % 2], .group_size = groups[i / 2]};
        for (size_t k = 0; k < COUNT(ks); k++) {
            if (2 * ks[k] < kind.group_size)
                continue;
            kind.scaled = random_between(random, 0, 3) > 0;
            kind.shifted = random_between(random, 0, 1);
            int64_t m = random_size(random, 5);
            check_bare_product(service, kind, (struct shape){m, ks[k], random_size(random, 40)});
        }
    }
}

/* Kernels differ with the number of rows that a tile has left. */
static void every_number_of_rows_is_right(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct known_weight w = service_weight(service, weight_kinds[i], 19, 150);
        for (int64_t m = 1; m <= 34; m += m == 18 ? 13 : 1) {
            struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_F32, m);
            assert_layer_is_right(service->client, &layer);
            layer_destroy(&layer);
        }
        known_weight_destroy(&w);
    }
}

static void fill_row(const struct matrix *matrix, int64_t row, double value)
{
    struct matrix one = matrix_rows(matrix, row, 1);
    matrix_fill(&one, value);
}

/* Four channels, with each end of the data's range against each end of the zero points'. */
static struct known_weight extreme_weight(struct service *service, struct weight_kind kind,
                                          int64_t k)
{
    struct known_weight w = known_weight_create(&service->random, kind, 4, k);
    int most = kind.dtype == AMXGEMM_S4 ? 7 : 127;
    for (int64_t j = 0; j < w.n; j++) {
        fill_row(&w.data, j, j % 2 ? most : -most - 1);
        if (kind.shifted)
            fill_row(&w.zero_points, j, j / 2 ? 127 : -128);
    }
    known_weight_register(service, &w);
    return w;
}

static int least_of(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_U8 ? 0 : -128;
}

static int most_of(amxgemm_dtype dtype)
{
    return least_of(dtype) + 255;
}

/* Its rows are at each end of A's range in turn. */
static struct layer extreme_layer(struct service *service, const struct known_weight *w,
                                  struct types types, int64_t m)
{
    struct layer layer = layer_create(&service->random, w, types.a, types.c, m);
    for (int64_t i = 0; i < m; i++)
        fill_row(&layer.a, i, i % 2 ? most_of(types.a) : least_of(types.a));
    return layer;
}

static void check_extremes(struct service *service, const struct known_weight *w,
                           struct types types, int64_t m)
{
    struct layer layer = extreme_layer(service, w, types, m);
    assert_layer_is_right(service->client, &layer);
    if (!is_floating(types.a)) {
        layer.op.a_zero_point = most_of(types.a);
        assert_layer_is_right(service->client, &layer);
        layer.op.a_zero_point = least_of(types.a);
        assert_layer_is_right(service->client, &layer);
    }
    layer_destroy(&layer);
}

static void extreme_values_do_not_saturate(void **state)
{
    static const int groups[] = {0, 32, 256};
    static const amxgemm_dtype a_dtypes[] = {AMXGEMM_F32, AMXGEMM_S8, AMXGEMM_U8};
    for (size_t i = 0; i < 4 * COUNT(groups); i++) {
        struct weight_kind kind = {integer_weights[i % 2], groups[i / 4], false, i / 2 % 2};
        struct known_weight w = extreme_weight(*state, kind, 512);
        for (size_t a = 0; a < COUNT(a_dtypes); a++) {
            struct types types = {kind.dtype, a_dtypes[a], AMXGEMM_F32};
            for (int64_t m = 1; types_multiply(types) && m <= 16; m *= 4)
                check_extremes(*state, &w, types, m);
        }
        known_weight_destroy(&w);
    }
}

/* Making up for the zero point afterwards, in f32, would leave a residue. */
static void an_a_at_its_zero_point_gives_exactly_zero(void **state)
{
    struct service *service = *state;
    const struct weight_kind kind = {AMXGEMM_S8, 32, true, true};
    struct known_weight w = service_weight(service, kind, 40, 4096);
    for (int i = 0; i < 4; i++) {
        amxgemm_dtype a_dtype = i % 2 ? AMXGEMM_S8 : AMXGEMM_U8;
        struct layer layer = layer_create(&service->random, &w, a_dtype, AMXGEMM_F32, 3);
        layer.op.a_zero_point = i / 2 ? most_of(a_dtype) : least_of(a_dtype);
        matrix_fill(&layer.a, layer.op.a_zero_point);
        assert_ok(amxgemm_matmul(service->client, &layer.op));
        for (int64_t at = 0; at < layer.op.m * w.n; at++)
            assert_true(matrix_get(&layer.c, at / w.n, at % w.n) == 0);
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

static void s32_sums_are_exact_with_both_zero_points(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (int i = 0; i < 16; i++) {
        struct weight_kind kind = {.dtype = AMXGEMM_S8, .shifted = i % 4 > 0};
        int64_t k = random_size(random, 3000);
        struct known_weight w = service_weight(service, kind, random_size(random, 70), k);
        amxgemm_dtype a_dtype = random_between(random, AMXGEMM_S8, AMXGEMM_U8);
        struct layer layer =
            layer_create(random, &w, a_dtype, AMXGEMM_S32, random_size(random, 20));
        layer.op.a_zero_point = (int)random_between(random, least_of(a_dtype), most_of(a_dtype));
        assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
        known_weight_destroy(&w);
    }
}

struct limit {
    int64_t k;
    amxgemm_dtype a, c;
    int32_t a_zero_point;
    bool shifted;
};

static void check_limit(struct service *service, struct limit limit, int64_t excess)
{
    struct weight_kind kind = {.dtype = AMXGEMM_S8, .shifted = limit.shifted};
    struct known_weight w = extreme_weight(service, kind, limit.k + excess);
    struct layer layer =
        extreme_layer(service, &w, (struct types){kind.dtype, limit.a, limit.c}, 2);
    layer.op.a_zero_point = limit.a_zero_point;
    if (excess == 0) {
        assert_layer_is_right(service->client, &layer);
    } else {
        char cause[32];
        snprintf(cause, sizeof cause, "limit of %ld", limit.k);
        assert_fails(amxgemm_matmul(service->client, &layer.op), LIMIT, cause);
        assert_true(matrix_has_same_bits(&layer.c, &layer.old_c));
    }
    assert_ok(amxgemm_unregister(service->client, w.id));
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

static void the_longest_sums_are_exact_and_longer_ones_refused(void **state)
{
    static const struct limit limits[] = {
        {65793, AMXGEMM_S8, AMXGEMM_S32, 127, false},
        {33025, AMXGEMM_U8, AMXGEMM_S32, 255, true},
        {65793, AMXGEMM_U8, AMXGEMM_F32, 0, true}, /* its sums need more than 32 bits */
    };
    for (size_t i = 0; i < COUNT(limits); i++) {
        check_limit(*state, limits[i], 0);
        check_limit(*state, limits[i], 1);
    }
    /* A longer weight cannot even be registered. */
    check_limit(*state, (struct limit){131071, AMXGEMM_S8, AMXGEMM_F32, 0, true}, 0);
}

/* Has `prepare` change an f32 A, of this many rows, for each kind of integer weight. */
static void check_prepared(struct service *service, int64_t m, float scale,
                           void (*prepare)(const struct matrix *a))
{
    for (size_t i = 0; i < weight_kinds_count; i++) {
        if (is_floating(weight_kinds[i].dtype))
            continue;
        struct known_weight w = known_weight_create(&service->random, weight_kinds[i], 20, 299);
        for (int64_t j = 0; j < w.n; j++)
            for (int64_t group = 0; group < w.scales.columns; group++)
                matrix_set(&w.scales, j, group, j ? scale * matrix_get(&w.scales, j, group) : 0);
        known_weight_register(service, &w);
        struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_F32, m);
        prepare(&layer.a);
        assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
        known_weight_destroy(&w);
    }
}

/* Every step has 127 as its greatest, and so its halves are ties. */
static void plant_ties(const struct matrix *a)
{
    for (int64_t p = 0; p < a->columns; p++) {
        double tie = (double)(p % 254) - 126.5;
        matrix_set(a, 0, p, p % 32 ? tie : 127);
        matrix_set(a, 1, p, p % 32 ? nextafterf((float)tie, 0) : -127);
    }
}

static void ties_in_a_go_to_even(void **state)
{
    check_prepared(*state, 2, 1, plant_ties);
}

static void plant_outliers(const struct matrix *a)
{
    static const int64_t places[] = {0, 31, 32, 255, 256, 298};
    for (size_t i = 0; i < COUNT(places); i++)
        matrix_set(a, (int64_t)i, places[i], i % 2 ? FLT_MAX : -1e4);
}

static void an_outlier_may_lie_at_either_end_of_a_step(void **state)
{
    check_prepared(*state, 6, 0x1p-20F, plant_outliers);
}

/* Rows on each side of each limit: the ratio, the number of outliers, and their share. */
static void plant_borderline_outliers(const struct matrix *a)
{
    matrix_fill(a, 1);
    matrix_set(a, 0, 5, 16);
    matrix_set(a, 1, 5, nextafterf(16, 17));
    for (int64_t p = 0; p < 33; p++) {
        matrix_set(a, 2, 7 * p, p < 32 ? -1000.5 - (double)p : 1);
        matrix_set(a, 3, 7 * p, -1000.5 - (double)p);
        matrix_set(a, 4, 7 * p, ldexp(1.1, 2 * (int)p));
    }
    for (int64_t p = 0; p < a->columns; p++) {
        matrix_set(a, 5, p, p < 3 ? 999 - (double)p : p < 6 ? 0.7 : 0);
        matrix_set(a, 6, p, p < 3 ? 999 - (double)p : p < 5 ? 0.7 : 0);
    }
}

static void outliers_are_those_that_few_values_come_near(void **state)
{
    check_prepared(*state, 7, 1, plant_borderline_outliers);
}

/* The first row's error, as a share of its exact result in the Euclidean norm. */
static double error_of(const struct layer *layer)
{
    double error = 0;
    double size = 0;
    for (int64_t j = 0; j < layer->w->n; j++) {
        double exact = 0;
        for (int64_t p = 0; p < layer->w->k; p++)
            exact += matrix_get(&layer->a, 0, p) * known_weight_value(layer->w, j, p);
        error += pow(matrix_get(&layer->c, 0, j) - exact, 2);
        size += exact * exact;
    }
    return sqrt(error / size);
}

/* A is near 1, but for some values of about 1,000 that meet weights of 0. */
static void check_swamping(struct service *service, struct weight_kind kind, int64_t k,
                           int64_t outliers)
{
    struct random *random = &service->random;
    struct known_weight w = known_weight_create(random, kind, 40, k);
    for (int64_t at = 0; at < outliers * w.n; at++)
        matrix_set(&w.data, at / outliers, at % outliers * k / outliers, 0);
    known_weight_register(service, &w);

    struct layer layer = layer_create(random, &w, AMXGEMM_F32, AMXGEMM_F32, 1);
    for (int64_t p = 0; p < k; p++)
        matrix_set(&layer.a, 0, p, (double)random_between(random, 800, 1200) / 1000);
    for (int64_t i = 0; i < outliers; i++)
        matrix_set(&layer.a, 0, i * k / outliers, (i % 2 ? -1000 : 1000) + (double)i);
    assert_ok(amxgemm_matmul(service->client, &layer.op));
    if (!(error_of(&layer) < 0.01))
        fail_with("%ld outliers in %ld cause an error of %g", outliers, k, error_of(&layer));
    assert_layer_is_right(service->client, &layer);
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

static void outliers_do_not_swamp_a_row(void **state)
{
    static const int64_t cases[][2] = {{4096, 4}, {4096, 400}, {576, 3}, {256, 32},
                                       {64, 5},   {32, 1},     {8, 4},   {2, 1}};
    for (size_t i = 0; i < 4 * COUNT(cases); i++) {
        struct weight_kind kind = {integer_weights[i % 2], i / 2 % 2 ? 32 : 0, .scaled = true};
        check_swamping(*state, kind, cases[i / 4][0], cases[i / 4][1]);
    }
}

static void plant_small_steps(const struct matrix *a)
{
    const double rows[] = {0, 0x1p-149, nextafterf(0x1p-120F, 0), 0x1p-120, -0x1p-119};
    for (size_t i = 0; i < COUNT(rows); i++)
        fill_row(a, (int64_t)i, rows[i]);
    for (int64_t p = 0; p < 256; p++)
        matrix_set(a, COUNT(rows), p, 0);
}

static void a_step_under_the_threshold_counts_as_zero(void **state)
{
    check_prepared(*state, 6, 0x1p100F, plant_small_steps);
}

/* Ordinary rows lie between them. */
static void plant_specials(const struct matrix *a)
{
    matrix_set(a, 0, 0, NAN);
    matrix_set(a, 2, 298, -NAN);
    matrix_set(a, 4, 100, INFINITY);
    matrix_set(a, 6, 297, -INFINITY);
    fill_row(a, 8, 0);
    matrix_set(a, 8, 17, NAN);
}

static void an_infinity_or_nan_spoils_its_whole_row_and_no_other(void **state)
{
    check_prepared(*state, 10, 1, plant_specials);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(k_may_end_anywhere_in_a_group_or_step),
        SERVICE_TEST(every_number_of_rows_is_right),
        SERVICE_TEST(extreme_values_do_not_saturate),
        SERVICE_TEST(an_a_at_its_zero_point_gives_exactly_zero),
        SERVICE_TEST(s32_sums_are_exact_with_both_zero_points),
        SERVICE_TEST(the_longest_sums_are_exact_and_longer_ones_refused),
        SERVICE_TEST(ties_in_a_go_to_even),
        SERVICE_TEST(an_outlier_may_lie_at_either_end_of_a_step),
        SERVICE_TEST(outliers_are_those_that_few_values_come_near),
        SERVICE_TEST(outliers_do_not_swamp_a_row),
        SERVICE_TEST(a_step_under_the_threshold_counts_as_zero),
        SERVICE_TEST(an_infinity_or_nan_spoils_its_whole_row_and_no_other),
    };
    return variant_run_tests(tests, COUNT(tests));
}
