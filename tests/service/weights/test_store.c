/* Names and IDs: what they stand for, how long they last, and what the store has room for. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

static struct matrix random_weight(struct service *service)
{
    return matrix_random(&service->random, AMXGEMM_F32, SMALL_N, SMALL_K);
}

static amxgemm_status try_register(amxgemm_client *client, const char *name, const struct matrix *w)
{
    amxgemm_weight_desc desc = desc_of(name, w, AMXGEMM_NK);
    return amxgemm_register(client, &desc, &(amxgemm_weight_id){0});
}

static amxgemm_status try_lookup(amxgemm_client *client, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    return amxgemm_lookup(client, name, &info);
}

static void the_same_content_gets_the_same_id_in_any_layout(void **state)
{
    static const struct {
        const char *name;
        amxgemm_dtype dtype;
    } weights[] = {{"f32", AMXGEMM_F32}, {"bf16", AMXGEMM_BF16}, {"s8", AMXGEMM_S8}};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(weights); i++) {
        const char *name = weights[i].name;
        struct matrix dense = matrix_create(weights[i].dtype, 1000, 1100, 0, 0); /* two strips */
        matrix_randomise(&dense, &service->random);
        struct matrix kn = transpose_of(&service->random, &dense);
        struct matrix strided = matrix_create(dense.dtype, dense.rows, dense.columns, 1107, 1);
        for (int64_t row = 0; row < dense.rows; row++)
            memcpy(matrix_rows(&strided, row, 1).data, matrix_rows(&dense, row, 1).data,
                   dense.columns * element_bytes(dense.dtype));

        amxgemm_weight_id id = register_matrix(service->client, name, &dense);
        assert_int_equal(register_matrix(service->client, name, &strided), id);
        assert_int_equal(register_desc(service->client, desc_of(name, &kn, AMXGEMM_KN)), id);
        assert_int_equal(daemon_figure(&service->daemon, "packings"), i + 1);
        matrix_destroy(&dense);
        matrix_destroy(&kn);
        matrix_destroy(&strided);
    }
}

static void a_name_refuses_other_values_shapes_and_types(void **state)
{
    const struct service *service = *state;
    char zeroes[64] = {0};
    char last_differs[sizeof zeroes] = {[sizeof zeroes - 1] = 1};
    struct matrix w = matrix_view(zeroes, AMXGEMM_F32, 2, 8, 0);
    const struct matrix others[] = {
        matrix_view(last_differs, AMXGEMM_F32, 2, 8, 0),
        matrix_view(zeroes, AMXGEMM_F32, 8, 2, 0),
        matrix_view(zeroes, AMXGEMM_BF16, 2, 8, 0),
    };
    amxgemm_weight_id id = register_matrix(service->client, "w", &w);
    for (size_t i = 0; i < COUNT(others); i++)
        assert_fails(try_register(service->client, "w", &others[i]), EXISTS,
                     "\"w\" already holds other content");
    assert_int_equal(register_matrix(service->client, "w", &w), id);
}

static void a_named_weight_outlives_its_connection(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_client *loader = daemon_connect(&service->daemon);
    amxgemm_weight_id id = register_matrix(loader, "layer.0", &problem.w);
    amxgemm_disconnect(loader);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 2);

    amxgemm_weight_info info = look_up(service->client, "layer.0");
    assert_int_equal(info.id, id);
    assert_int_equal(info.n, SMALL_N);
    assert_int_equal(info.k, SMALL_K);
    assert_int_equal(info.dtype, AMXGEMM_F32);
    problem.op.weight = info.id;
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    assert_fails(try_lookup(service->client, "layer"), NOT_FOUND, "no weight is named \"layer\"");
    problem_destroy(&problem);
}

static void an_unnamed_weight_goes_with_its_connection(void **state)
{
    struct service *service = *state;
    amxgemm_client *owner = daemon_connect(&service->daemon);
    struct problem problem =
        problem_create(owner, &service->random, f32_types, (struct shape){2, 3, 4});
    assert_ok(amxgemm_matmul(service->client, &problem.op));

    amxgemm_disconnect(owner);
    assert_eventually(daemon_figure(&service->daemon, "weights") == 0);
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), 0);
    assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, "no weight has ID");
    problem_destroy(&problem);
}

static void after_unregistering_an_id_never_means_other_values(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_weight_id id = problem.op.weight = register_matrix(service->client, "w", &problem.w);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    amxgemm_client *other = daemon_connect(&service->daemon);
    assert_ok(amxgemm_unregister(other, id));
    amxgemm_disconnect(other);

    assert_fails(try_lookup(service->client, "w"), NOT_FOUND, "no weight is named");
    assert_fails(amxgemm_unregister(service->client, id), NOT_FOUND, "no weight has ID");
    struct matrix others = random_weight(service);
    amxgemm_weight_id second = register_matrix(service->client, "w", &others);
    assert_int_not_equal(second, id);
    assert_int_not_equal(register_matrix(service->client, "elsewhere", &problem.w), id);
    assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, "no weight has ID");

    assert_ok(amxgemm_unregister(service->client, second));
    assert_int_equal(register_matrix(service->client, "w", &problem.w), id);
    assert_solves(service->client, &problem);
    matrix_destroy(&others);
    problem_destroy(&problem);
}

static void an_id_means_nothing_to_another_daemon(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    service_restart(service, service->setup);
    register_matrix(service->client, NULL, &problem.w);

    char cause[64];
    snprintf(cause, sizeof cause, "no weight has ID %016lx", problem.op.weight);
    assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, cause);
    problem_destroy(&problem);
}

static void the_memory_limit_says_by_how_much_it_is_passed(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--memory-limit", "0.5M"));
    struct matrix w = matrix_create(AMXGEMM_F32, 256, 256, 0, 0); /* 260 KiB with its header */
    amxgemm_weight_id first = register_matrix(service->client, "first", &w);
    struct matrix other = matrix_clone(&w);
    matrix_set(&other, 0, 0, 1);
    assert_fails(
        try_register(service->client, "second", &other), LIMIT,
        "has 266240 bytes of weights, and 266240 more would be 8192 over the limit of "
        "524288 for all users; drop some weights, or have the operator raise --memory-limit");
    assert_int_equal(register_matrix(service->client, "first", &w), first);

    assert_ok(amxgemm_unregister(service->client, first));
    register_matrix(service->client, "second", &other);
    matrix_destroy(&other);
    matrix_destroy(&w);
}

static void a_name_is_1_to_1024_bytes_of_utf8(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct matrix w = random_weight(service);
    char name[1026] = "";
    memset(name, 'x', 1025);
    assert_fails(try_register(client, name, &w), LIMIT, "1025 bytes; the limit is 1024");
    assert_fails(try_lookup(client, name), LIMIT, "1025 bytes; the limit is 1024");
    assert_fails(try_register(client, "", &w), INVALID, "the name is empty");
    assert_fails(try_register(client, "caf\xE9", &w), INVALID, "not UTF-8");
    assert_fails(try_lookup(client, "caf\xE9"), INVALID, "not UTF-8");

    const char *legal[] = {name + 1, "x", "café/層 \"0\"\n"};
    for (size_t i = 0; i < COUNT(legal); i++) {
        amxgemm_weight_id id = register_matrix(client, legal[i], &w);
        assert_int_equal(look_up(client, legal[i]).id, id);
    }
    matrix_destroy(&w);
}

static void a_long_name_does_not_crowd_the_cause_out_of_a_message(void **state)
{
    struct service *service = *state;
    struct matrix w = random_weight(service);
    struct matrix other = matrix_rows(&w, 0, 1);
    char name[1024] = "";
    for (size_t at = 0; at + 3 < sizeof name; at += 3)
        memcpy(name + at, "層", sizeof "層");

    assert_fails(try_lookup(service->client, name), NOT_FOUND, "層...\"");
    register_matrix(service->client, name, &w);
    assert_fails(try_register(service->client, name, &other), EXISTS,
                 "層...\" already holds other content");
    matrix_destroy(&w);
}

/* Control characters, which JSON spells in six bytes each, make the longest entries. */
static void the_list_comes_in_pages_and_in_order(void **state)
{
    struct service *service = *state;
    struct matrix w = random_weight(service);
    char name[1025] = "";
    memset(name, '\1', 1024);
    for (name[0] = 'A'; name[0] <= 'Z'; name[0]++)
        register_matrix(service->client, name, &w);

    int socket = raw_connect(service->daemon.socket.text);
    name[0] = 'A';
    uint64_t cursor = 0;
    do {
        json_t *page =
            json_loads(raw_call_ok(socket, RAW_MESSAGE(WIRE_LIST, &cursor)).text, 0, NULL);
        const json_t *weights = json_object_get(page, "weights");
        for (size_t i = 0; i < json_array_size(weights); i++, name[0]++)
            assert_string_equal(
                json_string_value(json_object_get(json_array_get(weights, i), "name")), name);
        cursor = json_integer_value(json_object_get(page, "next"));
        json_decref(page);
    } while (cursor != 0);
    assert_int_equal(name[0], 'Z' + 1);
    close(socket);
    matrix_destroy(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_same_content_gets_the_same_id_in_any_layout),
        SERVICE_TEST(a_name_refuses_other_values_shapes_and_types),
        SERVICE_TEST(a_named_weight_outlives_its_connection),
        SERVICE_TEST(an_unnamed_weight_goes_with_its_connection),
        SERVICE_TEST(after_unregistering_an_id_never_means_other_values),
        SERVICE_TEST(an_id_means_nothing_to_another_daemon),
        SERVICE_TEST(the_memory_limit_says_by_how_much_it_is_passed),
        SERVICE_TEST(a_name_is_1_to_1024_bytes_of_utf8),
        SERVICE_TEST(a_long_name_does_not_crowd_the_cause_out_of_a_message),
        SERVICE_TEST(the_list_comes_in_pages_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
