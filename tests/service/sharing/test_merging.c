/* Ops that share a pass get the bits that they would alone, on every variant. */
#include "tests/service/harness/variant.h"

enum {
    GUESTS = 6,
    K = 600,
    N = 75
};

/* An op that waits behind a long job of its own client, and so can only run by being merged into
 * another client's pass. */
struct guest {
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

static struct guest guest_create(struct service *service, amxgemm_weight_id weight, amxgemm_dtype w,
                                 int64_t m)
{
    struct random *random = &service->random;
    struct types types = random_types_for(random, w);
    amxgemm_transport transport =
        random_between(random, AMXGEMM_TRANSPORT_SOCKET, AMXGEMM_TRANSPORT_RING);
    struct guest guest = {
        .client = daemon_connect_by(&service->daemon, transport),
        .a = matrix_random(random, types.a, m, K),
        .c = matrix_random(random, types.c, m, N),
    };
    guest.alone = matrix_clone(&guest.c);
    guest.op = op_of(weight, &guest.a, &guest.alone);
    if (types.c != AMXGEMM_S32) {
        guest.op.alpha = 0.3F * (float)random_between(random, 1, 9);
        guest.op.beta = (float)random_between(random, 0, 2);
    }
    assert_ok(amxgemm_matmul(guest.client, &guest.op));
    guest.op.c = guest.c.data;
    return guest;
}

static void guest_queue(struct guest *guest)
{
    guest->obstacle = submit_long_job(guest->client);
    guest->ticket = submit_one(guest->client, &guest->op);
}

static void guest_check(struct guest *guest)
{
    assert_ok(amxgemm_wait(guest->client, guest->ticket, -1));
    assert_true(matrix_has_same_bits(&guest->c, &guest->alone));
    assert_true(matrix_gaps_are_untouched(&guest->c));
}

static void guest_destroy(struct guest *guest)
{
    amxgemm_disconnect(guest->client);
    matrix_destroy(&guest->a);
    matrix_destroy(&guest->c);
    matrix_destroy(&guest->alone);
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
    struct guest guests[GUESTS];
    for (int i = 0; i < GUESTS; i++)
        guests[i] = guest_create(service, weight, dtype, random_size(&service->random, 12));

    int64_t merged = ops_merged(service);
    for (int i = 1; i < GUESTS; i++)
        guest_queue(&guests[i]);
    guests[0].ticket = submit_one(guests[0].client, &guests[0].op);
    for (int i = 0; i < GUESTS; i++) {
        guest_check(&guests[i]);
        guest_destroy(&guests[i]);
    }
    assert_int_equal(ops_merged(service) - merged, GUESTS - 1);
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
    struct guest one = guest_create(service, weight, AMXGEMM_F32, 1);
    struct guest many = guest_create(service, weight, AMXGEMM_F32, 200);
    struct guest nearly_as_many = guest_create(service, weight, AMXGEMM_F32, 50);
    guest_queue(&many);

    one.ticket = submit_one(one.client, &one.op);
    guest_check(&one);
    assert_int_equal(ops_merged(service), 0);
    nearly_as_many.ticket = submit_one(nearly_as_many.client, &nearly_as_many.op);
    guest_check(&nearly_as_many);
    guest_check(&many);
    assert_int_equal(ops_merged(service), 1);
    guest_destroy(&one);
    guest_destroy(&many);
    guest_destroy(&nearly_as_many);
}

static void nor_for_the_rest_of_a_strangers_list(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id weight = register_random(service, AMXGEMM_F32);
    struct guest one = guest_create(service, weight, AMXGEMM_F32, 1);
    struct guest same = guest_create(service, weight, AMXGEMM_F32, 1);
    struct guest large =
        guest_create(service, register_random(service, AMXGEMM_F32), AMXGEMM_F32, 100);
    guest_queue(&one);

    assert_ok(amxgemm_submit(same.client, (amxgemm_op[]){same.op, large.op}, 2, &same.ticket));
    guest_check(&same);
    assert_int_equal(ops_merged(service), 0);
    guest_destroy(&one);
    guest_destroy(&same);
    guest_destroy(&large);
}

static void nor_for_all_of_a_deep_queue(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id weight = register_random(service, AMXGEMM_F32);
    struct guest one = guest_create(service, weight, AMXGEMM_F32, 1);
    struct guest deep = guest_create(service, weight, AMXGEMM_F32, 10);
    guest_queue(&deep);
    for (int i = 0; i < 20; i++)
        submit_one(deep.client, &deep.op);

    one.ticket = submit_one(one.client, &one.op);
    guest_check(&one);
    assert_int_equal(ops_merged(service), 3); /* within 32 rows */
    guest_destroy(&one);
    guest_destroy(&deep);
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
