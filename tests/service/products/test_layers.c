/* Fused ops on every type of weight are right, and keep their bits, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

enum {
    ROUNDS = 5
};

static struct weight_kind random_kind(struct random *random, struct types types)
{
    struct weight_kind kind = {.dtype = types.w};
    if (is_floating(types.w))
        return kind;
    kind.shifted = random_between(random, 0, 1);
    if (types.c != AMXGEMM_S32) {
        kind.scaled = random_between(random, 0, 3) > 0;
        kind.group_size = random_between(random, 0, 2) ? 32 * (int)random_size(random, 8) : 0;
    }
    return kind;
}

static void check_random_layer(struct service *service, struct types types, bool fused)
{
    struct random *random = &service->random;
    struct weight_kind kind = random_kind(random, types);
    int64_t n = random_size(random, 150);
    int64_t k = kind.group_size + random_size(random, 1100);
    struct known_weight w = service_weight(service, kind, n, k);
    struct layer layer = layer_create(random, &w, types.a, types.c, random_size(random, 70));
    if (fused)
        layer_fuse_at_random(&layer, random);
    layer_scatter(&layer, service->client, random);
    assert_layer_is_right(service->client, &layer);
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

static void every_combination_of_types_is_right_in_any_memory(void **state)
{
    int combinations = 0;
    struct types types;
    for (types.w = AMXGEMM_F32; types.w <= AMXGEMM_S4; types.w++) {
        for (types.a = AMXGEMM_F32; types.a <= AMXGEMM_S4; types.a++) {
            for (types.c = AMXGEMM_F32; types.c <= AMXGEMM_S4; types.c++) {
                combinations += types_multiply(types);
                for (int round = 0; types_multiply(types) && round < ROUNDS; round++)
                    check_random_layer(*state, types, round > 0);
            }
        }
    }
    assert_int_equal(combinations, 53);
}

/* Each block and each segment must find its own part of the scales, the bias and mul. */
static void tall_long_and_wide_layers_are_right(void **state)
{
    static const struct shape shapes[] = {{300, 40, 9}, {3, 4500, 9}, {2, 40, 1100}};
    struct service *service = *state;
    struct random *random = &service->random;
    for (size_t i = 0; i < weight_kinds_count * COUNT(shapes); i++) {
        struct shape shape = shapes[i % COUNT(shapes)];
        struct known_weight w =
            service_weight(service, weight_kinds[i / COUNT(shapes)], shape.n, shape.k);
        struct layer layer = layer_random(random, &w, shape.m);
        layer_fuse_all(&layer);
        assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
        known_weight_destroy(&w);
    }
}

/* Runs an op that writes the layer's C, and requires the bits that are there now. */
static void assert_repeats(amxgemm_client *client, const struct layer *layer, amxgemm_op op)
{
    struct matrix expected = matrix_clone(&layer->c);
    layer_reset(layer);
    assert_ok(amxgemm_matmul(client, &op));
    assert_true(matrix_has_same_bits(&layer->c, &expected));
    matrix_destroy(&expected);
}

static void an_f16_weight_gives_the_bits_of_an_f32_one(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    struct known_weight half =
        known_weight_create(random, (struct weight_kind){.dtype = AMXGEMM_F16}, 70, 1101);
    struct known_weight full =
        known_weight_create(random, (struct weight_kind){.dtype = AMXGEMM_F32}, 70, 1101);
    for (int64_t p = 0; p < half.k; p++)
        matrix_set(&half.data, 1, p, 0x1p-24 * (double)p); /* mostly subnormal */
    for (int64_t j = 0; j < half.n; j++)
        for (int64_t p = 0; p < half.k; p++)
            matrix_set(&full.data, j, p, matrix_get(&half.data, j, p));
    known_weight_register(service, &half);
    known_weight_register(service, &full);

    for (int64_t m = 1; m <= 81; m *= 3) {
        struct layer layer =
            layer_create(random, &half, random_a_dtype(random, &half), AMXGEMM_F32, m);
        assert_ok(amxgemm_matmul(service->client, &layer.op));
        layer.op.weight = full.id;
        assert_repeats(service->client, &layer, layer.op);
        layer_destroy(&layer);
    }
    known_weight_destroy(&half);
    known_weight_destroy(&full);
}

/* Several steps of K and several tiles each way, all with tails. */
enum {
    M = 37,
    K = 601,
    N = 70
};

static void check_in_pieces(struct service *service, const struct layer *layer)
{
    assert_layer_is_right(service->client, layer);
    struct matrix whole = matrix_clone(&layer->c);
    layer_reset(layer);
    for (int64_t first = 0, rows; first < M; first += rows) {
        rows = random_size(&service->random, M - first);
        amxgemm_op op = layer_rows(layer, first, rows);
        assert_ok(amxgemm_matmul(service->client, &op));
    }
    assert_true(matrix_has_same_bits(&layer->c, &whole));
    matrix_destroy(&whole);
}

/* An f32 C shows a difference that a narrower one would round away. */
static struct layer revealing_layer(struct random *random, const struct known_weight *w,
                                    amxgemm_dtype a_dtype, int64_t m)
{
    struct layer layer = layer_create(random, w, a_dtype, AMXGEMM_F32, m);
    layer_fuse_at_random(&layer, random);
    return layer;
}

static void a_row_has_the_same_bits_in_any_batch(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct known_weight w = service_weight(service, weight_kinds[i], N, K);
        const amxgemm_dtype a_dtypes[] = {random_floating_dtype(&service->random), AMXGEMM_U8};
        for (int a = 0; a < (w.kind.dtype == AMXGEMM_S8 ? 2 : 1); a++) {
            struct layer layer = revealing_layer(&service->random, &w, a_dtypes[a], M);
            check_in_pieces(service, &layer);
            layer_destroy(&layer);
        }
        known_weight_destroy(&w);
    }
}

static void compare_with_daemon(struct service *service, struct daemon_setup setup,
                                bool floating_weights_too)
{
    struct random *random = &service->random;
    struct daemon daemon = daemon_start(setup);
    amxgemm_client *client = daemon_connect(&daemon);
    for (size_t i = 0; i < weight_kinds_count; i++) {
        if (is_floating(weight_kinds[i].dtype) && !floating_weights_too)
            continue;
        struct known_weight w = service_weight(service, weight_kinds[i], N, K);
        struct layer layer = revealing_layer(random, &w, random_a_dtype(random, &w), M);
        assert_ok(amxgemm_matmul(service->client, &layer.op));
        known_weight_register_as(client, random, &w, NULL, 0);
        layer.op.weight = w.id;
        assert_repeats(client, &layer, layer.op);
        layer_destroy(&layer);
        known_weight_destroy(&w);
    }
    amxgemm_disconnect(client);
    daemon_stop(&daemon);
}

static void the_thread_count_changes_no_bit(void **state)
{
    struct service *service = *state;
    compare_with_daemon(service, daemon_setup_with(service->setup, "--threads", "1"), true);
    compare_with_daemon(service, daemon_setup_with(service->setup, "--threads", "5"), true);
}

static void integer_weights_give_the_bits_of_the_portable_kernels(void **state)
{
    compare_with_daemon(*state, (struct daemon_setup){.flags = {"--isa", "portable"}}, false);
}

enum {
    LEADERS = 2,
    OPS = 6
};

/* Ops on one weight, and what each gave alone. */
struct crew {
    struct known_weight w;
    struct layer layers[OPS];
    struct matrix alone[OPS];
};

/* An s8 weight has a leader with floating A and one with integer A, which are separate jobs. */
static void crew_prepare(struct service *service, struct crew *crew, struct weight_kind kind)
{
    static const amxgemm_dtype for_s8[OPS] = {AMXGEMM_F32, AMXGEMM_U8,  AMXGEMM_BF16,
                                              AMXGEMM_S8,  AMXGEMM_F16, AMXGEMM_U8};
    struct random *random = &service->random;
    crew->w = service_weight(service, kind, 40, 300);
    for (int i = 0; i < OPS; i++) {
        struct layer *layer = &crew->layers[i];
        amxgemm_dtype a_dtype =
            kind.dtype == AMXGEMM_S8 ? for_s8[i] : random_floating_dtype(random);
        amxgemm_dtype c_dtype = random_floating_dtype(random);
        *layer = layer_create(random, &crew->w, a_dtype, c_dtype, random_size(random, 6));
        layer_fuse_at_random(layer, random);
        assert_layer_is_right(service->client, layer);
        crew->alone[i] = matrix_clone(&layer->c);
        layer_reset(layer);
    }
}

/* The leaders are one list. Each other op waits behind a long job of its own client, and so runs
 * only by riding along. */
static void crew_run(const struct crew *crew, amxgemm_client *leader, amxgemm_client *const *riders)
{
    amxgemm_ticket tickets[OPS];
    for (int i = LEADERS; i < OPS; i++)
        tickets[i] = submit_one(riders[i], &crew->layers[i].op);
    amxgemm_op list[LEADERS] = {crew->layers[0].op, crew->layers[1].op};
    assert_ok(amxgemm_submit(leader, list, LEADERS, &tickets[0]));
    assert_ok(amxgemm_wait(leader, tickets[0], -1));
    for (int i = LEADERS; i < OPS; i++)
        assert_ok(amxgemm_wait(riders[i], tickets[i], PATIENCE_MS));
}

static void crew_check_and_destroy(struct crew *crew)
{
    for (int i = 0; i < OPS; i++) {
        assert_true(matrix_has_same_bits(&crew->layers[i].c, &crew->alone[i]));
        assert_true(matrix_gaps_are_untouched(&crew->layers[i].c));
        matrix_destroy(&crew->alone[i]);
        layer_destroy(&crew->layers[i]);
    }
    known_weight_destroy(&crew->w);
}

static void merged_ops_keep_their_own_types_and_epilogues(void **state)
{
    struct service *service = *state;
    static struct crew crews[16];
    require(weight_kinds_count <= COUNT(crews));
    for (size_t i = 0; i < weight_kinds_count; i++)
        crew_prepare(service, &crews[i], weight_kinds[i]);

    amxgemm_client *riders[OPS] = {0};
    amxgemm_op obstacles[OPS];
    for (int i = LEADERS; i < OPS; i++) {
        amxgemm_transport transport = i % 2 ? AMXGEMM_TRANSPORT_SOCKET : AMXGEMM_TRANSPORT_RING;
        riders[i] = daemon_connect_by(&service->daemon, transport);
        obstacles[i] = long_job_op(riders[i]);
    }
    for (int i = LEADERS; i < OPS; i++)
        submit_long_job_of(riders[i], obstacles[i]);
    for (size_t i = 0; i < weight_kinds_count; i++)
        crew_run(&crews[i], service->client, riders);
    assert_true(daemon_figure(&service->daemon, "merged_ops") >=
                (int64_t)weight_kinds_count * (OPS - LEADERS));

    for (int i = LEADERS; i < OPS; i++)
        amxgemm_disconnect(riders[i]);
    for (size_t i = 0; i < weight_kinds_count; i++)
        crew_check_and_destroy(&crews[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(every_combination_of_types_is_right_in_any_memory),
        SERVICE_TEST(tall_long_and_wide_layers_are_right),
        SERVICE_TEST(an_f16_weight_gives_the_bits_of_an_f32_one),
        SERVICE_TEST(a_row_has_the_same_bits_in_any_batch),
        SERVICE_TEST(the_thread_count_changes_no_bit),
        SERVICE_TEST(integer_weights_give_the_bits_of_the_portable_kernels),
        SERVICE_TEST(merged_ops_keep_their_own_types_and_epilogues),
    };
    return variant_run_tests(tests, COUNT(tests));
}
