/* Ops that share a pass get the bits that they would alone, on every variant. */
#include "tests/service/harness/variant.h"

enum {
    RIDERS = 6,
    K = 600,
    N = 75
};

/* An op that waits behind a long job of its own client, and so can only run by riding along. */
struct rider {
    amxgemm_client *client;
    struct matrix a, c, alone;
    amxgemm_op op;
    amxgemm_ticket obstacle, ticket;
};

static struct types random_types_for(struct random *random, amxgemm_dtype w)
{
    for (;;) {
        struct types types = all_types[random_between(random, 0, (int64_t)all_types_count - 1)];
        if (types.w == w)
            return types;
    }
}

static struct rider rider_create(struct service *service, amxgemm_weight_id weight, amxgemm_dtype w,
                                 int64_t m)
{
    struct random *random = &service->random;
    struct types types = random_types_for(random, w);
    amxgemm_transport transport =
        random_between(random, AMXGEMM_TRANSPORT_SOCKET, AMXGEMM_TRANSPORT_RING);
    struct rider rider = {
        .client = daemon_connect_by(&service->daemon, transport),
        .a = matrix_random(random, types.a, m, K),
        .c = matrix_random(random, types.c, m, N),
    };
    rider.alone = matrix_clone(&rider.c);
    rider.op = op_of(weight, &rider.a, &rider.alone);
    if (types.c != AMXGEMM_S32) {
        rider.op.alpha = 0.3F * (float)random_between(random, 1, 9);
        rider.op.beta = (float)random_between(random, 0, 2);
    }
    assert_ok(amxgemm_matmul(rider.client, &rider.op));
    rider.op.c = rider.c.data;
    return rider;
}

static void rider_queue(struct rider *rider)
{
    rider->obstacle = submit_long_job(rider->client);
    rider->ticket = submit_one(rider->client, &rider->op);
}

static void rider_check(struct rider *rider)
{
    assert_ok(amxgemm_wait(rider->client, rider->ticket, -1));
    assert_true(matrix_has_same_bits(&rider->c, &rider->alone));
    assert_true(matrix_gaps_are_untouched(&rider->c));
}

static void rider_destroy(struct rider *rider)
{
    amxgemm_disconnect(rider->client);
    matrix_destroy(&rider->a);
    matrix_destroy(&rider->c);
    matrix_destroy(&rider->alone);
}

static amxgemm_weight_id register_random(struct service *service, amxgemm_dtype dtype)
{
    struct matrix w = matrix_random(&service->random, dtype, N, K);
    amxgemm_weight_id id = register_matrix(service->client, NULL, &w);
    matrix_destroy(&w);
    return id;
}

static int64_t ops_merged(const struct service *service)
{
    return daemon_figure(&service->daemon, "merged_ops");
}

static void check_merging(struct service *service, amxgemm_dtype dtype)
{
    amxgemm_weight_id weight = register_random(service, dtype);
    struct rider riders[RIDERS];
    for (int i = 0; i < RIDERS; i++)
        riders[i] = rider_create(service, weight, dtype, random_size(&service->random, 12));

    int64_t merged = ops_merged(service);
    for (int i = 1; i < RIDERS; i++)
        rider_queue(&riders[i]);
    riders[0].ticket = submit_one(riders[0].client, &riders[0].op);
    for (int i = 0; i < RIDERS; i++) {
        rider_check(&riders[i]);
        rider_destroy(&riders[i]);
    }
    assert_int_equal(ops_merged(service) - merged, RIDERS - 1);
}

static void strangers_share_one_gemm_and_keep_their_own_types_strides_and_scales(void **state)
{
    check_merging(*state, AMXGEMM_F32);
    check_merging(*state, AMXGEMM_BF16);
    check_merging(*state, AMXGEMM_S8);
}

static void a_few_rows_are_not_made_to_wait_for_many(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id weight = register_random(service, AMXGEMM_F32);
    struct rider one = rider_create(service, weight, AMXGEMM_F32, 1);
    struct rider many = rider_create(service, weight, AMXGEMM_F32, 200);
    struct rider nearly_as_many = rider_create(service, weight, AMXGEMM_F32, 50);
    rider_queue(&many);

    one.ticket = submit_one(one.client, &one.op);
    rider_check(&one);
    assert_int_equal(ops_merged(service), 0);
    nearly_as_many.ticket = submit_one(nearly_as_many.client, &nearly_as_many.op);
    rider_check(&nearly_as_many);
    rider_check(&many);
    assert_int_equal(ops_merged(service), 1);
    rider_destroy(&one);
    rider_destroy(&many);
    rider_destroy(&nearly_as_many);
}

static void nor_for_the_rest_of_a_strangers_list(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id weight = register_random(service, AMXGEMM_F32);
    struct rider one = rider_create(service, weight, AMXGEMM_F32, 1);
    struct rider same = rider_create(service, weight, AMXGEMM_F32, 1);
    struct rider large =
        rider_create(service, register_random(service, AMXGEMM_F32), AMXGEMM_F32, 100);
    rider_queue(&one);

    assert_ok(amxgemm_submit(same.client, (amxgemm_op[]){same.op, large.op}, 2, &same.ticket));
    rider_check(&same);
    assert_int_equal(ops_merged(service), 0);
    rider_destroy(&one);
    rider_destroy(&same);
    rider_destroy(&large);
}

static void nor_for_all_of_a_deep_queue(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id weight = register_random(service, AMXGEMM_F32);
    struct rider one = rider_create(service, weight, AMXGEMM_F32, 1);
    struct rider deep = rider_create(service, weight, AMXGEMM_F32, 10);
    rider_queue(&deep);
    for (int i = 0; i < 20; i++)
        submit_one(deep.client, &deep.op);

    one.ticket = submit_one(one.client, &one.op);
    rider_check(&one);
    assert_int_equal(ops_merged(service), 3); /* within 32 rows */
    rider_destroy(&one);
    rider_destroy(&deep);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(strangers_share_one_gemm_and_keep_their_own_types_strides_and_scales),
        SERVICE_TEST(a_few_rows_are_not_made_to_wait_for_many),
        SERVICE_TEST(nor_for_the_rest_of_a_strangers_list),
        SERVICE_TEST(nor_for_all_of_a_deep_queue),
    };
    return variant_run_tests(tests, COUNT(tests));
}
