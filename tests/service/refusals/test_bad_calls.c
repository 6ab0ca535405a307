/* Bad arguments to the calls that do not multiply are refused by name, and change nothing. */
#include "tests/service/harness/service.h"

#define DESC(field, value, status, cause) MISTAKE(amxgemm_weight_desc, field, value, status, cause)
#define WILD_POINTER 4096 /* below the lowest address that Linux maps */

static void a_bad_weight_is_not_registered(void **state)
{
    static const struct mistake mistakes[] = {
        DESC(struct_size, 8, INVALID, "start from amxgemm_weight_desc_init()"),
        DESC(data, 0, INVALID, "data is NULL"),
        DESC(data, WILD_POINTER, INVALID, "outside mapped memory"),
        DESC(n, 0, INVALID, "n 0 and k 24 must be at least 1"),
        DESC(k, -1, INVALID, "n 40 and k -1 must be at least 1"),
        DESC(n, INT64_MAX, INVALID, "the size of data overflows 64 bits"),
        DESC(n, INT64_C(1) << 50, INVALID, "outside mapped memory"),
        DESC(ld, 23, INVALID, "ld 23 is less than k 24"),
        DESC(layout, AMXGEMM_KN, INVALID, "ld 30 is less than n 40"),
        DESC(layout, 2, INVALID, "layout 2 is neither"),
        DESC(dtype, 0, INVALID, "dtype 0 is not a type"),
        DESC(dtype, AMXGEMM_U8, UNSUPPORTED, "weights of dtype u8"),
        DESC(dtype, AMXGEMM_S32, UNSUPPORTED, "weights of dtype s32"),
        DESC(store_as, AMXGEMM_U8, UNSUPPORTED, "weights of store_as u8"),
        DESC(store_as, 99, INVALID, "store_as 99 is not a type"),
        DESC(flags, 8, UNSUPPORTED, "flags 0x8"),
        DESC(flags, 0x80000000, UNSUPPORTED, "flags 0x80000000"),
        DESC(group_size, 32, INVALID, "group_size 32 needs a dtype or store_as of s8, s4 or fp8"),
        DESC(scales, WILD_POINTER, INVALID, "scales are for s8, s4 and fp8 data"),
        DESC(zero_points, WILD_POINTER, INVALID, "zero_points are for s8 and s4 data"),
    };
    const struct service *service = *state;
    struct matrix w = matrix_create(AMXGEMM_F32, 40, 24, 30, 0);
    amxgemm_weight_desc right = desc_of("w", &w, AMXGEMM_NK);
    for (const struct mistake *m = mistakes; m < mistakes + COUNT(mistakes); m++) {
        amxgemm_weight_desc desc = right;
        mistake_make(m, &desc);
        amxgemm_weight_id id = 1;
        assert_refused_for(amxgemm_register(service->client, &desc, &id), m);
        assert_int_equal(id, 0);
    }
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), 0);
    right.store_as = right.dtype;
    register_desc(service->client, right);
    matrix_destroy(&w);
}

static void an_integer_weight_is_no_longer_than_its_sums_allow(void **state)
{
    const struct service *service = *state;
    struct matrix w = matrix_create(AMXGEMM_S8, 1, 131072, 0, 0);
    amxgemm_weight_desc desc = desc_of(NULL, &w, AMXGEMM_NK);
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), LIMIT,
                 "k 131072 is over the limit of 131071 for s8");
    desc.k--;
    register_desc(service->client, desc);
    matrix_destroy(&w);
}

static void bad_rows_are_not_read(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = service_small_problem(service);
    amxgemm_weight_id id = problem.op.weight;
    const int64_t rows[] = {0, SMALL_N, -1};
    float out[2 * SMALL_K] = {0};
    assert_fails(amxgemm_read_rows(client, id, rows, 2, out), INVALID,
                 "rows[1] is 40, outside the weight's 40 rows");
    assert_fails(amxgemm_read_rows(client, id, rows + 2, 1, out), INVALID, "rows[0] is -1");
    assert_fails(amxgemm_read_rows(client, id, NULL, 1, out), INVALID, "rows is NULL");
    assert_fails(amxgemm_read_rows(client, id, rows, 1, NULL), INVALID, "out is NULL");
    assert_fails(amxgemm_read_rows(client, id, rows, SIZE_MAX / 2, out), INVALID, "overflows");
    assert_ok(amxgemm_unregister(client, id));
    assert_fails(amxgemm_read_rows(client, id, rows, 1, out), NOT_FOUND, "no weight has ID");
    assert_memory_equal(out, (float[COUNT(out)]){0}, sizeof out);
    problem_destroy(&problem);
}

static void no_call_runs_off_the_end_of_a_block(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = service_small_problem(service);
    amxgemm_weight_id id = problem.op.weight;
    void *block;
    assert_ok(amxgemm_alloc(client, sizeof(int64_t), &block));

    const int64_t rows[] = {0};
    float out[2 * SMALL_K];
    assert_fails(amxgemm_read_rows(client, id, rows, 1, block), INVALID, "out takes 96 bytes");
    assert_fails(amxgemm_read_rows(client, id, block, 2, out), INVALID, "rows takes 16 bytes");
    struct matrix w = matrix_view(block, AMXGEMM_F32, 1, 3, 0);
    amxgemm_weight_desc desc = desc_of(NULL, &w, AMXGEMM_NK);
    assert_fails(amxgemm_register(client, &desc, &id), INVALID, "past the end of its block of 8");
    problem_destroy(&problem);
}

static void a_block_is_zeroed_aligned_and_freed_once(void **state)
{
    const struct service *service = *state;
    amxgemm_client *client = service->client;
    static const char zeroes[100];
    int64_t blocks = daemon_figure(&service->daemon, "shared_blocks");
    void *block;
    assert_fails(amxgemm_alloc(client, 0, &block), INVALID, "bytes is 0");
    assert_fails(amxgemm_alloc(client, SIZE_MAX, &block), LIMIT, "over the limit");
    assert_fails(amxgemm_alloc(client, (size_t)1 << 44, &block), LIMIT, "over the limit of");
    assert_null(block);

    assert_ok(amxgemm_alloc(client, sizeof zeroes, &block));
    assert_int_equal((uintptr_t)block % 64, 0);
    assert_memory_equal(block, zeroes, sizeof zeroes);
    assert_fails(amxgemm_free(client, (char *)block + 1), INVALID, "is not a block");
    assert_ok(amxgemm_free(client, block));
    assert_fails(amxgemm_free(client, block), INVALID, "is not a block");
    assert_ok(amxgemm_free(client, NULL));
    assert_int_equal(daemon_figure(&service->daemon, "shared_blocks"), blocks);
}

static void null_and_malformed_arguments_are_named(void **state)
{
    const struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_op op = amxgemm_op_init();
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    amxgemm_weight_info info = amxgemm_weight_info_init();
    amxgemm_ticket ticket;
    assert_fails(amxgemm_matmul(NULL, &op), INVALID, "the client is NULL");
    assert_fails(amxgemm_matmul(client, NULL), INVALID, "the amxgemm_op is NULL");
    assert_fails(amxgemm_submit(client, NULL, 2, &ticket), INVALID, "the amxgemm_op is NULL");
    assert_fails(amxgemm_submit(client, &op, 1, NULL), INVALID, "out is NULL");
    assert_fails(amxgemm_wait(client, 0, 0), INVALID, "ticket 0 is unknown");
    assert_fails(amxgemm_wait(client, 1, -2), INVALID, "timeout_ms -2");
    assert_fails(amxgemm_wait_any(client, -2, &ticket), INVALID, "timeout_ms -2");
    assert_fails(amxgemm_wait_any(client, 0, NULL), INVALID, "out is NULL");
    assert_fails(amxgemm_alloc(client, 1, NULL), INVALID, "out is NULL");
    assert_fails(amxgemm_register(client, NULL, &info.id), INVALID, "amxgemm_weight_desc is NULL");
    assert_fails(amxgemm_register(client, &desc, NULL), INVALID, "out is NULL");
    assert_fails(amxgemm_lookup(client, NULL, &info), INVALID, "the name is NULL");
    assert_fails(amxgemm_lookup(client, "w", NULL), INVALID, "amxgemm_weight_info is NULL");
    assert_fails(amxgemm_lookup(client, "w", &(amxgemm_weight_info){0}), INVALID, "struct_size 0");
    assert_fails(amxgemm_connect(service->daemon.socket.text, NULL, NULL), INVALID, "out is NULL");
    amxgemm_disconnect(NULL);
    assert_serves(client);
}

static void weight_structs_may_come_from_a_later_header(void **state)
{
    const struct service *service = *state;
    struct matrix w = matrix_view(&(float){1}, AMXGEMM_F32, 1, 1, 0);
    struct {
        amxgemm_weight_desc known;
        int64_t appended;
    } desc = {desc_of("w", &w, AMXGEMM_NK), 1};
    struct {
        amxgemm_weight_info known;
        int64_t appended;
    } info = {{.struct_size = sizeof info}, 1};
    desc.known.struct_size = sizeof desc;

    amxgemm_weight_id id;
    assert_fails(amxgemm_register(service->client, &desc.known, &id), UNSUPPORTED, "offset 104");
    desc.appended = 0;
    assert_ok(amxgemm_register(service->client, &desc.known, &id));
    assert_ok(amxgemm_lookup(service->client, "w", &info.known));
    assert_int_equal(info.known.id, id);
    assert_int_equal(info.known.struct_size, sizeof info);
    assert_int_equal(info.appended, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_bad_weight_is_not_registered),
        SERVICE_TEST(an_integer_weight_is_no_longer_than_its_sums_allow),
        SERVICE_TEST(bad_rows_are_not_read),
        SERVICE_TEST(no_call_runs_off_the_end_of_a_block),
        SERVICE_TEST(a_block_is_zeroed_aligned_and_freed_once),
        SERVICE_TEST(null_and_malformed_arguments_are_named),
        SERVICE_TEST(weight_structs_may_come_from_a_later_header),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
