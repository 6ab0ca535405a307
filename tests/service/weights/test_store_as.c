/* A weight is stored as given, or converted or quantised as store_as asks, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <float.h>
#include <math.h>
#include <pmmintrin.h>

static const amxgemm_dtype weight_dtypes[] = {AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_F16, AMXGEMM_S8,
                                              AMXGEMM_S4};

static _Noreturn void fail_at(const struct known_weight *w, amxgemm_dtype stored, int64_t j,
                              int64_t p, double actual)
{
    fail_with("W[%ld][%ld] of %ld x %ld, type %d as %d in groups of %d: %.9g was stored as %.9g", j,
              p, w->n, w->k, w->kind.dtype, stored, w->kind.group_size, known_weight_value(w, j, p),
              actual);
}

/* The distance between the levels of the group that starts at `first`. */
static double level_spacing(const struct known_weight *w, amxgemm_dtype stored, int64_t j,
                            int64_t first)
{
    double least = 0;
    double most = 0;
    for (int64_t p = first; p < first + known_weight_group(w) && p < w->k; p++) {
        least = fmin(least, known_weight_value(w, j, p));
        most = fmax(most, known_weight_value(w, j, p));
    }
    return stored == AMXGEMM_S8 ? fmax(most, -least) / 127 : (most - least) / 15;
}

/* It must be a whole number of spacings from zero, and the nearest such but for f32's rounding. */
static bool is_nearest_level(double actual, double value, double spacing)
{
    const double slack = 1e-4;
    if (spacing == 0)
        return actual == 0;
    double level = actual / spacing;
    return fabs(level - nearbyint(level)) <= slack && fabs(level - value / spacing) <= 0.5 + slack;
}

static void check_channel(const struct known_weight *w, amxgemm_dtype stored,
                          const struct matrix *values, int64_t j)
{
    bool holds_it = stored == w->kind.dtype || w->kind.dtype == AMXGEMM_S4;
    bool quantised = !is_floating(stored) && !holds_it;
    double spacing = 0;
    for (int64_t p = 0; p < w->k; p++) {
        double value = known_weight_value(w, j, p);
        double actual = matrix_get(values, j, p);
        if (quantised && p % known_weight_group(w) == 0)
            spacing = level_spacing(w, stored, j, p);
        if (quantised ? !is_nearest_level(actual, value, spacing)
                      : actual != (is_floating(stored) ? oracle_round(stored, value) : value))
            fail_at(w, stored, j, p, actual);
    }
}

/* Signs lose nothing when A is narrowed or quantised, so every kind gives the plain product. */
static void check_product(struct service *service, amxgemm_weight_id id,
                          const struct matrix *values)
{
    struct matrix a = matrix_create(AMXGEMM_F32, 2, values->columns, 0, 0);
    struct matrix c = matrix_create(AMXGEMM_F32, 2, values->rows, 0, 0);
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t p = 0; p < a.columns; p++)
            matrix_set(&a, i, p, (double)random_between(&service->random, -1, 1));
    amxgemm_op op = op_of(id, &a, &c);
    assert_ok(amxgemm_matmul(service->client, &op));
    assert_true(product_is_right(&(struct product){&a, values, &c, .alpha = 1}));
    matrix_destroy(&a);
    matrix_destroy(&c);
}

/* Returns what was stored, for the caller to destroy. */
static struct matrix store_and_check(struct service *service, struct known_weight *w,
                                     amxgemm_dtype stored)
{
    known_weight_register_as(service->client, &service->random, w, "w", stored);
    amxgemm_weight_info info = look_up(service->client, "w");
    bool grouped = !is_floating(stored) && known_weight_group(w) < w->k;
    assert_int_equal(info.dtype, stored);
    assert_int_equal(info.group_size, grouped ? w->kind.group_size : 0);

    struct matrix values = known_weight_read_back(service->client, w);
    for (int64_t j = 0; j < w->n; j++)
        check_channel(w, stored, &values, j);
    return values;
}

static void check_pair(struct service *service, struct weight_kind kind, amxgemm_dtype stored,
                       int64_t n, int64_t k)
{
    struct known_weight w = known_weight_create(&service->random, kind, n, k);
    struct matrix values = store_and_check(service, &w, stored);
    check_product(service, w.id, &values);
    assert_ok(amxgemm_unregister(service->client, w.id));
    matrix_destroy(&values);
    known_weight_destroy(&w);
}

static void any_type_can_be_stored_as_any_other(void **state)
{
    static const int groups[] = {0, 32, 96, 256};
    struct service *service = *state;
    struct random *random = &service->random;
    const size_t types = COUNT(weight_dtypes);
    for (size_t i = 0; i < types * types * COUNT(groups); i++) {
        struct weight_kind kind = {.dtype = weight_dtypes[i % types]};
        amxgemm_dtype stored = weight_dtypes[i / types % types];
        if (!is_floating(kind.dtype) || !is_floating(stored))
            kind.group_size = groups[i / types / types];
        if (!is_floating(kind.dtype)) {
            kind.scaled = random_between(random, 0, 3) > 0;
            kind.shifted = random_between(random, 0, 1);
        }
        int64_t k = kind.group_size + random_size(random, 300);
        check_pair(service, kind, stored, random_size(random, 70), k);
    }
}

static void check_values(struct service *service, struct known_weight *w, amxgemm_dtype stored)
{
    struct matrix values = store_and_check(service, w, stored);
    assert_ok(amxgemm_unregister(service->client, w->id));
    matrix_destroy(&values);
}

static void lopsided_flat_and_extreme_groups_are_quantised_too(void **state)
{
    static const struct {
        double centre, spread;
    } channels[] = {{0, 0}, {3, 0}, {-3, 0}, {5, 1}, {-5, 1}, {0, 1e-30}, {0, FLT_MAX / 2}};
    struct service *service = *state;
    struct weight_kind kind = {.dtype = AMXGEMM_F32, .group_size = 32};
    struct known_weight w = known_weight_create(&service->random, kind, COUNT(channels), 65);
    for (int64_t j = 0; j < w.n; j++)
        for (int64_t p = 0; p < w.k; p++)
            matrix_set(&w.data, j, p,
                       channels[j].centre + channels[j].spread * matrix_get(&w.data, j, p));
    check_values(service, &w, AMXGEMM_S8);
    check_values(service, &w, AMXGEMM_S4);
    known_weight_destroy(&w);
}

static void narrowing_rounds_to_nearest_even(void **state)
{
    static const float values[] = {
        0x1.01p0F,  0x1.03p0F,  0x1.010002p0F,   0x1.ffp0F,    /* bf16's ties */
        0x1.002p0F, 0x1.006p0F, 0x1.002002p0F,   0x1.ffep0F,   /* f16's */
        0x1p-25F,   0x3p-25F,   0x1.000002p-25F, 0x1.ffcp-15F, /* among its subnormals */
        65519.996F,
    };
    struct service *service = *state;
    struct known_weight w =
        known_weight_create(&service->random, weight_kinds[0], 2, COUNT(values));
    for (int64_t p = 0; p < w.k; p++) {
        matrix_set(&w.data, 0, p, values[p]);
        matrix_set(&w.data, 1, p, -values[p]);
    }
    check_values(service, &w, AMXGEMM_BF16);
    check_values(service, &w, AMXGEMM_F16);
    known_weight_destroy(&w);
}

/* Both take over 4 MiB as stored, so each strip must find its own part of the scales. */
static void a_weight_of_several_strips_keeps_its_channels_apart(void **state)
{
    const struct weight_kind kind = {AMXGEMM_S8, 32, true, true};
    check_pair(*state, kind, AMXGEMM_S8, 333, 12001);
    check_pair(*state, kind, AMXGEMM_F32, 101, 12001);
}

/* A name takes its own content again, and no other. */
static void the_callers_floating_point_modes_change_nothing(void **state)
{
    struct service *service = *state;
    const unsigned usual = _mm_getcsr();
    const unsigned odd = usual | _MM_ROUND_UP | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
    struct known_weight w = known_weight_create(&service->random, weight_kinds[0], 3, 100);
    for (int64_t p = 0; p < w.k; p++)
        matrix_set(&w.data, 0, p, ldexp((double)p, p % 2 ? -24 : -133));
    struct matrix memory;
    amxgemm_weight_desc desc = known_weight_describe(&w, &service->random, AMXGEMM_NK, &memory);
    desc.name = "w";
    for (size_t i = 0; i < COUNT(weight_dtypes); i++) {
        desc.store_as = weight_dtypes[i];
        assert_ok(amxgemm_register(service->client, &desc, &w.id));
        _mm_setcsr(odd);
        amxgemm_status again = amxgemm_register(service->client, &desc, &w.id);
        unsigned after = _mm_getcsr();
        _mm_setcsr(usual);
        assert_ok(again);
        assert_int_equal(after & ~_MM_EXCEPT_MASK, odd & ~_MM_EXCEPT_MASK);
        assert_ok(amxgemm_unregister(service->client, w.id));
    }
    matrix_destroy(&memory);
    known_weight_destroy(&w);
}

static void rows_are_read_in_any_order(void **state)
{
    static const int64_t rows[] = {69, 0, 33, 33, 32, 31};
    struct service *service = *state;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct known_weight w = service_weight(service, weight_kinds[i], 70, 257);
        struct matrix out = matrix_create(AMXGEMM_F32, COUNT(rows), w.k, 0, 0);
        assert_ok(amxgemm_read_rows(service->client, w.id, rows, COUNT(rows), (float *)out.data));
        for (int64_t row = 0; row < out.rows; row++)
            for (int64_t p = 0; p < w.k; p++)
                if (matrix_get(&out, row, p) != known_weight_value(&w, rows[row], p))
                    fail_at(&w, w.kind.dtype, rows[row], p, matrix_get(&out, row, p));
        assert_true(matrix_gaps_are_untouched(&out));
        matrix_destroy(&out);
        known_weight_destroy(&w);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(any_type_can_be_stored_as_any_other),
        SERVICE_TEST(lopsided_flat_and_extreme_groups_are_quantised_too),
        SERVICE_TEST(narrowing_rounds_to_nearest_even),
        SERVICE_TEST(rows_are_read_in_any_order),
    };
    /* These are about the upload, which no variant changes. */
    const struct CMUnitTest once[] = {
        SERVICE_TEST(the_callers_floating_point_modes_change_nothing),
        SERVICE_TEST(a_weight_of_several_strips_keeps_its_channels_apart),
    };
    return variant_run_tests(tests, COUNT(tests)) || cmocka_run_group_tests(once, NULL, NULL);
}
