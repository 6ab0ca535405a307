/* Clients share passes over a stack, but not their mistakes; and a long layer holds up nobody. */
#include "tests/service/harness/routed.h"

enum {
    GUESTS = 4,
    EXPERTS = 4
};

struct model {
    struct known_stack gate, up, down;
};

static struct model model_create(struct service *service, struct weight_kind kind, int64_t size)
{
    const struct shape shape = {EXPERTS, size, size};
    struct model model = {.gate = service_stack(service, kind, shape)};
    model.up = service_stack(service, kind, shape);
    model.down = service_stack(service, kind, shape);
    return model;
}

static struct stacks stacks_of(const struct model *model)
{
    return (struct stacks){&model->gate, &model->up, &model->down};
}

static void model_destroy(struct model *model)
{
    known_stack_destroy(&model->gate);
    known_stack_destroy(&model->up);
    known_stack_destroy(&model->down);
}

struct guest {
    amxgemm_client *client;
    struct routed routed;
    struct matrix expected;
    amxgemm_ticket ticket;
};

static struct guest guest_create(struct service *service, struct stacks stacks)
{
    struct random *random = &service->random;
    amxgemm_transport transport =
        random_between(random, AMXGEMM_TRANSPORT_SOCKET, AMXGEMM_TRANSPORT_RING);
    struct guest guest = {.client = daemon_connect_by(&service->daemon, transport)};
    guest.routed =
        routed_create(random, stacks, random_between(random, 2, 9), random_between(random, 2, 3));
    routed_vary(&guest.routed, random);
    routed_share(&guest.routed, guest.client);
    guest.expected = routed_expect(guest.client, &guest.routed);
    return guest;
}

/* Behind a long job of its own, the op can only run by being merged into another client's pass. */
static void guest_queue(struct guest *guest, amxgemm_op long_job)
{
    submit_long_job_of(guest->client, long_job);
    guest->ticket = submit_one(guest->client, routed_op(&guest->routed));
}

static void guest_check(struct guest *guest)
{
    assert_ok(amxgemm_wait(guest->client, guest->ticket, -1));
    assert_true(matrix_has_same_bits(&guest->routed.c, &guest->expected));
}

static void guest_destroy(struct guest *guest)
{
    amxgemm_disconnect(guest->client);
    routed_destroy(&guest->routed);
    matrix_destroy(&guest->expected);
}

/* Guest 1 spoils an index in shared memory, once the library has checked it. */
static void check_merging(struct service *service, struct stacks stacks, int32_t bad_index)
{
    struct guest guests[GUESTS];
    amxgemm_op long_jobs[GUESTS];
    for (int i = 0; i < GUESTS; i++) {
        guests[i] = guest_create(service, stacks);
        long_jobs[i] = long_job_op(guests[i].client);
    }
    const int64_t merged = daemon_figure(&service->daemon, "merged_ops");
    for (int i = 1; i < GUESTS; i++)
        guest_queue(&guests[i], long_jobs[i]);
    matrix_set(&guests[1].routed.experts, 1, 1, bad_index);
    guests[0].ticket = submit_one(guests[0].client, routed_op(&guests[0].routed));

    assert_fails(amxgemm_wait(guests[1].client, guests[1].ticket, -1), INVALID,
                 "experts[1][1] was");
    assert_true(matrix_has_same_bits(&guests[1].routed.c, &guests[1].routed.old_c));
    for (int i = 0; i < GUESTS; i++) {
        if (i != 1)
            guest_check(&guests[i]);
        guest_destroy(&guests[i]);
    }
    assert_int_equal(daemon_figure(&service->daemon, "merged_ops") - merged, GUESTS - 1);
}

static void merged_rows_keep_their_bits_and_a_bad_index_fails_only_its_client(void **state)
{
    struct service *service = *state;
    const struct weight_kind kinds[] = {{.dtype = AMXGEMM_BF16}, {AMXGEMM_S4, 32, true, true}};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        struct model model = model_create(service, kinds[i], 70);
        check_merging(service, stacks_of(&model), i ? EXPERTS : -1);
        check_merging(service, (struct stacks){.gate = &model.gate}, i ? INT32_MIN : INT32_MAX);
        model_destroy(&model);
    }
}

static void layers_that_share_only_a_gate_do_not_merge(void **state)
{
    struct service *service = *state;
    struct model model = model_create(service, (struct weight_kind){.dtype = AMXGEMM_F32}, 40);
    struct guest lead = guest_create(service, stacks_of(&model));
    struct guest other =
        guest_create(service, (struct stacks){&model.gate, &model.down, &model.up});
    guest_queue(&other, long_job_op(other.client));
    lead.ticket = submit_one(lead.client, routed_op(&lead.routed));
    guest_check(&lead);
    assert_int_equal(daemon_figure(&service->daemon, "merged_ops"), 0);
    guest_destroy(&lead);
    guest_destroy(&other);
    model_destroy(&model);
}

/* Every row visits expert 0 a thousand times: about two teraflops in all. */
static void a_long_layer_pauses_for_others_and_stops_when_it_is_cancelled(void **state)
{
    enum {
        M = 4096,
        SIZE = 256,
        PER_ROW = 1024
    };
    struct service *service = *state;
    struct model model = model_create(service, (struct weight_kind){.dtype = AMXGEMM_F32}, SIZE);
    struct guest small = guest_create(service, stacks_of(&model));
    struct routed large = routed_create(&service->random, stacks_of(&model), M, 1);
    routed_share(&large, service->client);
    large.routing.per_row = PER_ROW;
    large.routing.ldexperts = 0;
    assert_ok(amxgemm_alloc(service->client, sizeof(int32_t[M][PER_ROW]),
                            (void **)&large.routing.experts));
    amxgemm_ticket ticket = submit_one(service->client, routed_op(&large));
    assert_eventually(matrix_get(&large.c, 0, 0) != matrix_get(&large.old_c, 0, 0));

    small.ticket = submit_one(small.client, routed_op(&small.routed));
    guest_check(&small);
    assert_ok(amxgemm_cancel(service->client, ticket));
    struct matrix left = matrix_clone(&large.c);
    assert_true(matrix_get(&left, M - 1, 0) == matrix_get(&large.old_c, M - 1, 0));
    assert_routed_is_right(small.client, &small.routed);
    assert_true(matrix_has_same_bits(&large.c, &left));

    matrix_destroy(&left);
    routed_destroy(&large);
    guest_destroy(&small);
    model_destroy(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(merged_rows_keep_their_bits_and_a_bad_index_fails_only_its_client),
        SERVICE_TEST(layers_that_share_only_a_gate_do_not_merge),
        SERVICE_TEST(a_long_layer_pauses_for_others_and_stops_when_it_is_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
