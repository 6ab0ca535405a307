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

/* Some consecutive values of channel j, which share a scale. */
struct group {
    int64_t j, first, end;
    double least, most; /* 0 lies between them */
};

static struct group group_at(const struct known_weight *w, int64_t j, int64_t first)
{
    int64_t end = first + known_weight_group(w);
    struct group group = {.j = j, .first = first, .end = end < w->k ? end : w->k};
    for (int64_t p = first; p < group.end; p++) {
        group.least = fmin(group.least, known_weight_value(w, j, p));
        group.most = fmax(group.most, known_weight_value(w, j, p));
    }
    return group;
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

static void check_s8_group(const struct known_weight *w, const struct matrix *values,
                           struct group group)
{
    double spacing = fmax(group.most, -group.least) / 127;
    for (int64_t p = group.first; p < group.end; p++) {
        double actual = matrix_get(values, group.j, p);
        if (!is_nearest_level(actual, known_weight_value(w, group.j, p), spacing))
            fail_at(w, AMXGEMM_S8, group.j, p, actual);
    }
}

/* Squared errors: as stored, and on the 16 levels from each group's least value to its greatest. */
struct errors {
    double stored, spanning;
};

static void add_errors(struct errors *errors, const struct known_weight *w,
                       const struct matrix *values, struct group group)
{
    float scale = group.most > group.least ? (float)((group.most - group.least) / 15) : 1;
    float lowest = nearbyintf((float)group.least / scale);
    for (int64_t p = group.first; p < group.end; p++) {
        float value = known_weight_value(w, group.j, p);
        float level = fminf(fmaxf(nearbyintf(value / scale), lowest), lowest + 15) * scale;
        errors->stored += pow(matrix_get(values, group.j, p) - value, 2);
        errors->spanning += pow((double)level - value, 2);
    }
}

/* The levels are the library's choice. But no value may be nearer to 0, or to its neighbour's
 * level, than to its own; and spanning the group may not be better. */
static void check_s4_group(const struct known_weight *w, const struct matrix *values,
                           struct group group)
{
    double slack = 1e-6 * (group.most - group.least);
    double previous = 0;
    for (int64_t p = group.first; p < group.end; p++) {
        double value = known_weight_value(w, group.j, p);
        double actual = matrix_get(values, group.j, p);
        if (!(fabs(actual - value) <= fmin(fabs(value), fabs(previous - value)) + slack))
            fail_at(w, AMXGEMM_S4, group.j, p, actual);
        previous = actual;
    }
    struct errors errors = {0};
    add_errors(&errors, w, values, group);
    if (errors.stored > errors.spanning)
        fail_with("W[%ld][%ld] to [%ld] have the squared error %.9g, where %.9g is possible",
                  group.j, group.first, group.end - 1, errors.stored, errors.spanning);
}

static void check_channel(const struct known_weight *w, amxgemm_dtype stored,
                          const struct matrix *values, int64_t j)
{
    bool holds_it = stored == w->kind.dtype || w->kind.dtype == AMXGEMM_S4;
    if (!is_floating(stored) && !holds_it) {
        for (int64_t p = 0; p < w->k; p += known_weight_group(w))
            (stored == AMXGEMM_S8 ? check_s8_group : check_s4_group)(w, values, group_at(w, j, p));
        return;
    }
    for (int64_t p = 0; p < w->k; p++) {
        double value = known_weight_value(w, j, p);
        double expected = is_floating(stored) ? oracle_round(stored, value) : value;
        double actual = matrix_get(values, j, p);
        if (isnan(expected) ? !isnan(actual) : actual != expected)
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

/* The sum of four uniform values is bell-shaped, as trained weights are. */
static struct known_weight bell_shaped_weight(struct random *random, int group_size)
{
    struct weight_kind kind = {.dtype = AMXGEMM_F32, .group_size = group_size};
    struct known_weight w = known_weight_create(random, kind, 16, 5000);
    for (int64_t j = 0; j < w.n; j++)
        for (int64_t p = 0; p < w.k; p++) {
            int64_t sum = 0;
            for (int i = 0; i < 4; i++)
                sum += random_between(random, -1000, 1000);
            matrix_set(&w.data, j, p, (double)sum / 1e4);
        }
    return w;
}

static void s4_has_less_error_than_levels_that_span_the_extremes(void **state)
{
    static const struct {
        int group_size;
        double ratio;
    } cases[] = {{32, 0.95}, {128, 0.95}, {0, 0.9}};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct known_weight w = bell_shaped_weight(&service->random, cases[i].group_size);
        struct matrix values = store_and_check(service, &w, AMXGEMM_S4);
        struct errors errors = {0};
        for (int64_t j = 0; j < w.n; j++)
            for (int64_t p = 0; p < w.k; p += known_weight_group(&w))
                add_errors(&errors, &w, &values, group_at(&w, j, p));
        if (errors.stored > cases[i].ratio * errors.spanning)
            fail_with("with group_size %d, the squared error is %.3f of that of spanning levels",
                      cases[i].group_size, errors.stored / errors.spanning);
        assert_ok(amxgemm_unregister(service->client, w.id));
        matrix_destroy(&values);
        known_weight_destroy(&w);
    }
}

/* The search works in fixed point, which cannot tell the closest of these from their levels. */
static void values_on_or_close_to_sixteen_levels_are_not_made_worse(void **state)
{
    struct service *service = *state;
    struct weight_kind kind = {.dtype = AMXGEMM_F32, .group_size = 32};
    struct known_weight w = known_weight_create(&service->random, kind, 24, 1024);
    for (int64_t j = 0; j < w.n; j++)
        for (int64_t p = 0; p < w.k; p++) {
            double noise = j == 0 ? 0 : ldexp(matrix_get(&w.data, j, p), -(int)j);
            matrix_set(&w.data, j, p, 0.3 * ((double)(p % 16 - j % 16) + noise));
        }
    check_values(service, &w, AMXGEMM_S4);
    known_weight_destroy(&w);
}

/* Odd powers keep the sign and even ones lose it, and the higher the power, the longer the tail. */
static void sparse_and_long_tailed_groups_are_not_made_worse(void **state)
{
    struct service *service = *state;
    for (int group_size = 0; group_size <= 64; group_size += 32) {
        struct weight_kind kind = {.dtype = AMXGEMM_F32, .group_size = group_size};
        struct known_weight w = known_weight_create(&service->random, kind, 40, 1001);
        for (int64_t j = 0; j < w.n; j++)
            for (int64_t p = 0; p < w.k; p++) {
                double value = pow(matrix_get(&w.data, j, p), (double)j + 1);
                matrix_set(&w.data, j, p, random_between(&service->random, 0, 3) ? value : 0);
            }
        check_values(service, &w, AMXGEMM_S4);
        known_weight_destroy(&w);
    }
}

static void quantising_keeps_the_greatest_values_finite(void **state)
{
    static const float data[][2] = {{-FLT_MAX, FLT_MAX}, {0, FLT_MAX}, {-FLT_MAX, 0}};
    static const amxgemm_dtype quantised[] = {AMXGEMM_S8, AMXGEMM_S4};
    struct service *service = *state;
    struct known_weight w = known_weight_create(&service->random, weight_kinds[0], COUNT(data), 2);
    for (int64_t i = 0; i < w.n * w.k; i++)
        matrix_set(&w.data, i / 2, i % 2, data[i / 2][i % 2]);
    for (size_t type = 0; type < COUNT(quantised); type++) {
        known_weight_register_as(service->client, &service->random, &w, NULL, quantised[type]);
        struct matrix values = known_weight_read_back(service->client, &w);
        for (int64_t i = 0; i < w.n * w.k; i++) {
            double actual = matrix_get(&values, i / 2, i % 2);
            if (!(fabs(actual - data[i / 2][i % 2]) <= FLT_MAX / 14))
                fail_at(&w, quantised[type], i / 2, i % 2, actual);
        }
        matrix_destroy(&values);
    }
    known_weight_destroy(&w);
}

static void floating_types_keep_infinities_and_nan(void **state)
{
    static const amxgemm_dtype floating[] = {AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_F16};
    static const float specials[] = {-INFINITY, INFINITY, NAN};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(floating) * COUNT(floating); i++) {
        struct weight_kind kind = {.dtype = floating[i / COUNT(floating)]};
        struct known_weight w = known_weight_create(&service->random, kind, COUNT(specials), 40);
        for (int j = 0; j < (int)COUNT(specials); j++)
            matrix_set(&w.data, j, random_between(&service->random, 0, w.k - 1), specials[j]);
        check_values(service, &w, floating[i % COUNT(floating)]);
        known_weight_destroy(&w);
    }
}

static void an_infinity_does_not_hide_an_overflow(void **state)
{
    static const float data[] = {-INFINITY, 1e6F};
    struct service *service = *state;
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.data = data;
    desc.n = 1;
    desc.k = COUNT(data);
    desc.dtype = AMXGEMM_F32;
    desc.store_as = AMXGEMM_F16;
    amxgemm_weight_id id;
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID, "W[0][1] is 1e+06");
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

/* The weights have no name, since content that a name already has is not converted again. */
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
    for (size_t i = 0; i < COUNT(weight_dtypes); i++) {
        desc.store_as = weight_dtypes[i];
        assert_ok(amxgemm_register(service->client, &desc, &w.id));
        struct matrix expected = known_weight_read_back(service->client, &w);
        _mm_setcsr(odd);
        amxgemm_status again = amxgemm_register(service->client, &desc, &w.id);
        unsigned after = _mm_getcsr();
        _mm_setcsr(usual);
        assert_ok(again);
        assert_int_equal(after & ~_MM_EXCEPT_MASK, odd & ~_MM_EXCEPT_MASK);
        struct matrix actual = known_weight_read_back(service->client, &w);
        assert_memory_equal(actual.data, expected.data, matrix_bytes(&expected));
        matrix_destroy(&expected);
        matrix_destroy(&actual);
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
        SERVICE_TEST(floating_types_keep_infinities_and_nan),
        SERVICE_TEST(narrowing_rounds_to_nearest_even),
        SERVICE_TEST(rows_are_read_in_any_order),
    };
    /* These are about the upload, which no variant changes. */
    const struct CMUnitTest once[] = {
        SERVICE_TEST(s4_has_less_error_than_levels_that_span_the_extremes),
        SERVICE_TEST(values_on_or_close_to_sixteen_levels_are_not_made_worse),
        SERVICE_TEST(sparse_and_long_tailed_groups_are_not_made_worse),
        SERVICE_TEST(quantising_keeps_the_greatest_values_finite),
        SERVICE_TEST(an_infinity_does_not_hide_an_overflow),
        SERVICE_TEST(the_callers_floating_point_modes_change_nothing),
        SERVICE_TEST(a_weight_of_several_strips_keeps_its_channels_apart),
    };
    return variant_run_tests(tests, COUNT(tests)) || cmocka_run_group_tests(once, NULL, NULL);
}
