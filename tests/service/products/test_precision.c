/* The precision of activations, and fp8, which has only the greater one. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <math.h>

static bool is_on_amx(const struct service *service)
{
    json_t *status = daemon_status(&service->daemon);
    bool is_amx = strcmp(json_string_value(json_object_get(status, "isa")), "amx") == 0;
    json_decref(status);
    return is_amx;
}

static amxgemm_weight_info info_of(const struct service *service, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_ok(amxgemm_lookup(service->client, name, &info));
    return info;
}

/* The weight reads as `values`, and multiplies as a floating one that has them. */
static void assert_acts_as(struct service *service, amxgemm_weight_id id,
                           const struct matrix *values)
{
    const struct weight_kind kind = {.dtype = is_on_amx(service) ? AMXGEMM_BF16 : AMXGEMM_F32};
    struct known_weight twin =
        known_weight_create(&service->random, kind, values->rows, values->columns);
    twin.id = id;
    struct matrix read = known_weight_read_back(service->client, &twin);
    for (int64_t at = 0; at < twin.n * twin.k; at++) {
        const double value = matrix_get(values, at / twin.k, at % twin.k);
        assert_true(matrix_get(&read, at / twin.k, at % twin.k) == value);
        matrix_set(&twin.data, at / twin.k, at % twin.k, oracle_round(kind.dtype, value));
    }
    for (int64_t m = 1; m < 40; m *= 6) {
        const amxgemm_dtype a_dtype = random_floating_dtype(&service->random);
        struct layer layer = layer_create(&service->random, &twin, a_dtype, AMXGEMM_F32, m);
        layer_fuse_all(&layer);
        assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
    }
    matrix_destroy(&read);
    known_weight_destroy(&twin);
}

static void with_16_bits_integers_act_as_their_values(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        if (is_floating(weight_kinds[i].dtype))
            continue;
        struct known_weight w = known_weight_create(&service->random, weight_kinds[i], 37, 601);
        struct matrix values = matrix_create(AMXGEMM_F32, w.n, w.k, 0, 0);
        for (int64_t at = 0; at < w.n * w.k; at++)
            matrix_set(&values, at / w.k, at % w.k, known_weight_value(&w, at / w.k, at % w.k));
        struct matrix memory;
        amxgemm_weight_desc desc = known_weight_describe(&w, &service->random, AMXGEMM_NK, &memory);
        desc.activation_bits = 16;
        assert_acts_as(service, register_desc(service->client, desc), &values);
        matrix_destroy(&memory);
        matrix_destroy(&values);
        known_weight_destroy(&w);
    }
}

static struct matrix product(struct service *service, amxgemm_weight_id weight, int64_t n,
                             const struct matrix *a)
{
    struct matrix c = matrix_create(AMXGEMM_F32, a->rows, n, 0, 0);
    amxgemm_op op = op_of(weight, a, &c);
    assert_ok(amxgemm_matmul(service->client, &op));
    return c;
}

static void assert_same_bytes(struct matrix ours, struct matrix theirs)
{
    assert_memory_equal(ours.data, theirs.data, matrix_bytes(&ours));
    matrix_destroy(&ours);
    matrix_destroy(&theirs);
}

static void with_32_bits_bf16_gives_the_bits_of_f32(void **state)
{
    struct service *service = *state;
    for (int64_t k = 1; k < 1500; k = 5 * k + 2) {
        struct matrix values = matrix_random(&service->random, AMXGEMM_BF16, 37, k);
        matrix_set(&values, 0, 0, 0x1p-130);
        amxgemm_weight_desc desc = desc_of(NULL, &values, AMXGEMM_NK);
        desc.activation_bits = 32;
        const amxgemm_weight_id halved = register_desc(service->client, desc);
        desc.activation_bits = 0;
        desc.store_as = AMXGEMM_F32;
        const amxgemm_weight_id whole = register_desc(service->client, desc);

        struct known_weight w = {.n = values.rows, .k = k, .id = halved};
        const struct matrix read = known_weight_read_back(service->client, &w);
        w.id = whole;
        assert_same_bytes(read, known_weight_read_back(service->client, &w));
        for (int64_t m = 1; m < 40; m *= 6) {
            struct matrix a =
                matrix_random(&service->random, random_floating_dtype(&service->random), m, k);
            assert_same_bytes(product(service, halved, w.n, &a), product(service, whole, w.n, &a));
            matrix_destroy(&a);
        }
        matrix_destroy(&values);
    }
}

/* In groups of 32, quantised from these values. */
static amxgemm_weight_desc s4_desc(const char *name, const struct matrix *values, int64_t bits)
{
    amxgemm_weight_desc desc = desc_of(name, values, AMXGEMM_NK);
    desc.store_as = AMXGEMM_S4;
    desc.group_size = 32;
    desc.activation_bits = bits;
    return desc;
}

static void a_name_keeps_its_precision_unless_another_is_asked_for(void **state)
{
    struct service *service = *state;
    struct matrix values = matrix_random(&service->random, AMXGEMM_F32, 8, 64);
    for (int64_t bits = 8; bits <= 16; bits += 8) {
        const char *name = bits == 8 ? "narrow" : "wide";
        amxgemm_weight_id id = register_desc(service->client, s4_desc(name, &values, bits));
        assert_int_equal(register_desc(service->client, s4_desc(name, &values, 0)), id);
        assert_int_equal(info_of(service, name).activation_bits, bits);

        amxgemm_weight_desc other = s4_desc(name, &values, 24 - bits);
        assert_fails(amxgemm_register(service->client, &other, &(amxgemm_weight_id){0}), EXISTS,
                     name);
        other.flags = AMXGEMM_REPLACE;
        assert_int_equal(register_desc(service->client, other), id);
        assert_int_equal(info_of(service, name).activation_bits, 24 - bits);
    }
    matrix_destroy(&values);
}

static void bf16_has_32_bits_only_while_they_are_asked_for(void **state)
{
    struct service *service = *state;
    struct matrix values = matrix_random(&service->random, AMXGEMM_BF16, 8, 64);
    amxgemm_weight_desc desc = desc_of("bf16", &values, AMXGEMM_NK);
    desc.activation_bits = 32;
    register_desc(service->client, desc);
    desc.activation_bits = 0;
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), EXISTS,
                 "another precision");
    desc.flags = AMXGEMM_REPLACE;
    register_desc(service->client, desc);
    assert_int_equal(info_of(service, "bf16").activation_bits, 0);
    matrix_destroy(&values);
}

static void a_desc_of_the_first_size_leaves_the_precision_to_the_daemon(void **state)
{
    struct service *service = *state;
    struct matrix values = matrix_random(&service->random, AMXGEMM_F32, 8, 300);
    amxgemm_weight_desc desc = s4_desc("new", &values, 16);
    desc.group_size = 0;
    amxgemm_weight_id id = register_desc(service->client, desc);

    amxgemm_weight_desc older = desc;
    older.struct_size = offsetof(amxgemm_weight_desc, activation_bits);
    assert_int_equal(register_desc(service->client, older), id);
    desc.name = older.name = "old";
    register_desc(service->client, older);
    assert_int_equal(info_of(service, "old").activation_bits, 8);
    matrix_destroy(&values);
}

static void one_scale_a_channel_defaults_to_the_steps_of_groups_of_128(void **state)
{
    struct service *service = *state;
    const struct weight_kind kind = {AMXGEMM_S8, 128, true, false};
    struct known_weight w = known_weight_create(&service->random, kind, 40, 700);
    float scales[40];
    for (int64_t j = 0; j < w.n; j++) {
        struct matrix row = matrix_rows(&w.scales, j, 1);
        matrix_fill(&row, scales[j] = (float)matrix_get(&row, 0, 0));
    }
    amxgemm_weight_desc desc = desc_of("w", &w.data, AMXGEMM_NK);
    desc.scales = scales;
    w.id = register_desc(service->client, desc);
    desc.activation_bits = 8;
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), EXISTS,
                 "another precision");

    struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_F32, 20);
    assert_layer_is_right(service->client, &layer);
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

/* ---- fp8 ---- */

static double fp8_value(int code)
{
    const int exponent = code >> 3 & 15;
    const double magnitude =
        exponent ? ldexp(8 + (code & 7), exponent - 10) : ldexp(code & 7, 1 - 10);
    return code & 0x80 ? -magnitude : magnitude;
}

static void fp8_acts_as_its_values(void **state)
{
    static const int64_t cases[][3] = {{1, 1, 0}, {33, 1100, 0}, {70, 640, 128}, {5, 577, 96}};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const int64_t n = cases[i][0], k = cases[i][1], group = cases[i][2] ? cases[i][2] : k;
        struct matrix codes = matrix_random(&service->random, AMXGEMM_U8, n, k);
        struct matrix scales = matrix_create(AMXGEMM_F32, n, (k - 1) / group + 1, 0, 0);
        struct matrix values = matrix_create(AMXGEMM_F32, n, k, 0, 0);
        matrix_randomise(&scales, &service->random);
        for (int64_t j = 0; group == k && j < n; j++) /* on AMX too, such values are not rounded */
            matrix_set(&scales, j, 0, (double)(j % 15 - 7) / 64);
        for (int64_t at = 0; at < n * k; at++) {
            int code = (int)matrix_get(&codes, at / k, at % k);
            code -= code % 128 == 127;
            matrix_set(&codes, at / k, at % k, code);
            matrix_set(&values, at / k, at % k,
                       (float)(fp8_value(code) * matrix_get(&scales, at / k, at % k / group)));
        }
        amxgemm_weight_desc desc = desc_of(NULL, &codes, AMXGEMM_NK);
        desc.dtype = AMXGEMM_F8_E4M3;
        desc.group_size = cases[i][2];
        desc.scales = (const float *)scales.data;
        assert_acts_as(service, register_desc(service->client, desc), &values);
        matrix_destroy(&codes);
        matrix_destroy(&scales);
        matrix_destroy(&values);
    }
}

/* Each channel has a code, its tie with the next, and the floats on either side of that. With 448
 * beside them, the scale is 1. */
static void storing_as_fp8_rounds_to_the_nearest_even_code(void **state)
{
    struct service *service = *state;
    struct matrix given = matrix_create(AMXGEMM_F32, 126, 5, 0, 0);
    struct matrix stored = matrix_create(AMXGEMM_F32, given.rows, given.columns, 0, 0);
    for (int code = 0; code < given.rows; code++) {
        const float low = (float)fp8_value(code), high = (float)fp8_value(code + 1);
        const float tie = (low + high) / 2;
        const float pairs[][2] = {{-448, -448},
                                  {low, low},
                                  {nextafterf(tie, 0), low},
                                  {-tie, code % 2 ? -high : -low},
                                  {nextafterf(tie, high), high}};
        for (int64_t i = 0; i < given.columns; i++) {
            matrix_set(&given, code, i, pairs[i][0]);
            matrix_set(&stored, code, i, pairs[i][1]);
        }
    }
    amxgemm_weight_desc desc = desc_of(NULL, &given, AMXGEMM_NK);
    desc.store_as = AMXGEMM_F8_E4M3;
    assert_acts_as(service, register_desc(service->client, desc), &stored);
    matrix_destroy(&given);
    matrix_destroy(&stored);
}

static void what_cannot_be_had_is_refused(void **state)
{
    amxgemm_client *client = ((struct service *)*state)->client;
    amxgemm_weight_id id;
    const struct matrix codes = matrix_view((uint8_t[]){1, 2, 3, 0xFF}, AMXGEMM_U8, 2, 2, 0);
    amxgemm_weight_desc fp8 = desc_of(NULL, &codes, AMXGEMM_NK);
    fp8.dtype = AMXGEMM_F8_E4M3;
    assert_fails(amxgemm_register(client, &fp8, &id), INVALID, "W[1][1] is NaN");

    fp8.n = 1;
    amxgemm_weight_desc desc = fp8;
    desc.activation_bits = 8;
    assert_fails(amxgemm_register(client, &desc, &id), UNSUPPORTED, "activation_bits 8");
    desc.activation_bits = 4;
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "activation_bits 4");
    desc.activation_bits = 16;
    desc.store_as = AMXGEMM_BF16;
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "not for bf16");
    desc.activation_bits = 32;
    desc.store_as = AMXGEMM_F16;
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "is for bf16 weights");

    desc = fp8;
    desc.zero_points = (const int8_t[]){0};
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "zero_points");
    desc = fp8;
    desc.scales = (const float[]){1e37F};
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "times 448");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(with_16_bits_integers_act_as_their_values),
        SERVICE_TEST(with_32_bits_bf16_gives_the_bits_of_f32),
        SERVICE_TEST(a_name_keeps_its_precision_unless_another_is_asked_for),
        SERVICE_TEST(bf16_has_32_bits_only_while_they_are_asked_for),
        SERVICE_TEST(a_desc_of_the_first_size_leaves_the_precision_to_the_daemon),
        SERVICE_TEST(one_scale_a_channel_defaults_to_the_steps_of_groups_of_128),
        SERVICE_TEST(fp8_acts_as_its_values),
        SERVICE_TEST(storing_as_fp8_rounds_to_the_nearest_even_code),
        SERVICE_TEST(what_cannot_be_had_is_refused),
    };
    return variant_run_tests(tests, COUNT(tests));
}
