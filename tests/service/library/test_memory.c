/* The library's shared memory stays small: it is reused, given back, and never in anyone's way. */
#include "tests/service/harness/users.h"

#include <sys/mman.h>

#define MIB (INT64_C(1) << 20)

static int64_t count_backing_bytes(void)
{
    return measure_backing().st_blocks * 512;
}

static void a_freed_block_gives_its_pages_back_once_no_job_needs_them(void **state)
{
    struct service *service = *state;
    amxgemm_op op = long_job_op(service->client);
    amxgemm_ticket ticket = submit_long_job_of(service->client, op);
    assert_ok(amxgemm_free(service->client, (void *)op.a));
    assert_true(count_backing_bytes() >= 16 << 20);
    assert_ok(amxgemm_cancel(service->client, ticket));
    assert_eventually(count_backing_bytes() == 0);

    void *block;
    assert_ok(amxgemm_alloc(service->client, 1 << 20, &block));
    daemon_kill(&service->daemon);
    assert_ok(amxgemm_free(service->client, block));
    assert_int_equal(count_backing_bytes(), 0);
}

static void a_cancelled_op_keeps_no_memory(void **state)
{
    struct service *service = *state;
    amxgemm_op op = long_job_op(service->client);
    assert_ok(amxgemm_free(service->client, (void *)op.a));
    op.m = 20 * 1024; /* more than is ever kept for reuse */
    size_t bytes = sizeof(float) * op.m * 1024;
    char *zeroes =
        mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    op.a = zeroes;
    op.c = zeroes + bytes;
    assert_ok(amxgemm_cancel(service->client, submit_one(service->client, &op)));
    assert_int_equal(count_backing_bytes(), 0);
    munmap(zeroes, 2 * bytes);
}

static void a_freed_blocks_place_is_used_again_and_starts_as_zeroes(void **state)
{
    struct service *service = *state;
    struct {
        char *data;
        size_t bytes;
    } blocks[4] = {0};
    for (int i = 0; i < 200; i++) {
        size_t slot = random_below(&service->random, COUNT(blocks));
        for (size_t at = 0; at < blocks[slot].bytes; at += 1000)
            require(blocks[slot].data[at] == 1 + (char)slot);
        assert_ok(amxgemm_free(service->client, blocks[slot].data));
        blocks[slot].bytes = 1 + random_below(&service->random, MIB / 4);
        assert_ok(amxgemm_alloc(service->client, blocks[slot].bytes, (void **)&blocks[slot].data));
        for (size_t at = 0; at < blocks[slot].bytes; at += 1000) {
            require(blocks[slot].data[at] == 0);
            blocks[slot].data[at] = (char)(1 + slot);
        }
    }
    assert_in_range(measure_backing().st_size, 1, 2 * MIB);
}

static void a_place_is_not_used_again_while_a_job_writes_to_it(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket ticket = submit_one(service->client, &problem.op);
    assert_ok(amxgemm_free(service->client, problem.c.data));

    static const char zeroes[4096];
    void *block;
    assert_ok(amxgemm_alloc(service->client, sizeof zeroes, &block));
    assert_ok(amxgemm_cancel(service->client, obstacle));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_memory_equal(block, zeroes, sizeof zeroes);
    problem_destroy(&problem);
}

static void deep_queues_in_ordinary_memory_use_up_no_quota(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_client *clients[9];
    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = daemon_connect(&service->daemon);
        for (int op = 0; op < 2048; op++)
            submit_one(clients[i], &problem.op);
    }
    for (size_t i = 0; i < COUNT(clients); i++)
        for (int op = 0; op < 2048; op++)
            assert_ok(amxgemm_wait_any(clients[i], -1, &(amxgemm_ticket){0}));
    assert_true(problem_is_solved(&problem));
    assert_serves(service->client);
    for (size_t i = 0; i < COUNT(clients); i++)
        amxgemm_disconnect(clients[i]);
    problem_destroy(&problem);
}

/* Its A and C take 2 MiB. */
static struct problem bulky_problem(struct service *service)
{
    return problem_create(service->client, &service->random, f32_types,
                          (struct shape){8192, 32, 32});
}

static void an_idle_clients_cache_yields_to_another_but_its_results_do_not(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", "block-bytes=4M"));
    struct problem problem = bulky_problem(service);
    amxgemm_client *other = daemon_connect(&service->daemon);
    void *block;

    amxgemm_ticket ticket = submit_one(service->client, &problem.op);
    assert_fails(amxgemm_alloc(other, 3 * MIB, &block), LIMIT, "block-bytes");
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(problem_is_solved(&problem));

    assert_ok(amxgemm_alloc(other, 3 * MIB, &block));
    assert_ok(amxgemm_free(other, block));
    assert_solves(service->client, &problem);
    amxgemm_disconnect(other);
    problem_destroy(&problem);
}

static void a_cache_shrinks_by_itself(void **state)
{
    struct service *service = *state;
    struct problem problem = bulky_problem(service);
    assert_solves(service->client, &problem);
    assert_true(count_backing_bytes() >= 2 * MIB);
    assert_eventually(count_backing_bytes() == 0);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void a_list_copies_its_slices_and_not_the_gaps(void **state)
{
    enum {
        SIDE = 64,
        LD = 4000000
    };
    struct service *service = *state;
    struct problem problem = problem_create(service->client, &service->random, f32_types,
                                            (struct shape){SIDE, SIDE, SIDE});
    const size_t bytes = sizeof(float) * SIDE * LD;
    float *wide = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(wide != MAP_FAILED);
    madvise(wide, bytes, MADV_NOHUGEPAGE);

    /* The second op reads a slice that straddles what the first has read and written. */
    amxgemm_op ops[2] = {problem.op, problem.op};
    ops[0].a = wide, ops[0].c = wide + SIDE;
    ops[1].a = wide + SIDE / 2, ops[1].c = wide + LD / 2;
    ops[0].lda = ops[0].ldc = ops[1].lda = ops[1].ldc = LD;
    struct matrix a = matrix_view(wide, AMXGEMM_F32, SIDE, SIDE, LD);
    struct matrix c = matrix_view(ops[1].c, AMXGEMM_F32, SIDE, SIDE, LD);
    for (int i = 0; i < SIDE * SIDE; i++)
        matrix_set(&a, i / SIDE, i % SIDE, i % 17);

    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(service->client, ops, COUNT(ops), &ticket));
    assert_in_range(count_backing_bytes(), 1, MIB);
    assert_ok(amxgemm_wait(service->client, ticket, -1));

    ops[1].c = problem.op.c, ops[1].ldc = problem.op.ldc;
    assert_ok(amxgemm_matmul(service->client, &ops[1]));
    assert_true(matrix_has_same_bits(&c, &problem.c));
    munmap(wide, bytes);
    problem_destroy(&problem);
}

static void ask_in_vain(amxgemm_client *client, const struct problem *problem)
{
    assert_fails(amxgemm_alloc(client, 5 * MIB, &(void *){0}), LIMIT, "block-bytes");
    const size_t too_much = 2 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    assert_fails(amxgemm_alloc(client, too_much, &(void *){0}), LIMIT, "for all users");
    amxgemm_weight_desc desc = desc_of(NULL, &problem->a, AMXGEMM_NK);
    assert_fails(amxgemm_register(client, &desc, &(amxgemm_weight_id){0}), LIMIT, "weight-bytes");
}

static void a_refusal_that_a_cache_cannot_cure_leaves_it_alone(void **state)
{
    struct service *service = *state;
    struct daemon_setup setup = {
        .flags = {"--user-limit", "block-bytes=4M", "--user-limit", "weight-bytes=512K"}};
    service_restart(service, setup);
    open_to_all_users(service);
    struct problem problem = bulky_problem(service);

    /* On a slow machine the cache may go by itself meanwhile, but not every time. */
    assert_eventually((assert_solves(service->client, &problem),
                       act_as(ALICE, ask_in_vain, service, &problem),
                       count_backing_bytes() >= 2 * MIB));
    problem_destroy(&problem);
}

static char *map_pages(size_t bytes)
{
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED);
    return start;
}

static void shared_pages_keep_their_contents_and_zeroes_cost_nothing(void **state)
{
    struct service *service = *state;
    const size_t bytes = 64 * MIB - 5;
    char *start = map_pages(bytes);
    const size_t marks[] = {4095, 9 * MIB, 20 * MIB + 4095, bytes - 1};
    for (size_t i = 0; i < COUNT(marks); i++)
        start[marks[i]] = (char)(1 + i);
    const int64_t blocks = daemon_figure(&service->daemon, "shared_blocks");
    for (int again = 0; again < 2; again++) {
        assert_ok(amxgemm_share(service->client, start, bytes, 4 * MIB));
        assert_in_range(count_backing_bytes(), 4 * MIB, 10 * MIB); /* a mark may get a huge page */
        assert_int_equal(daemon_figure(&service->daemon, "shared_blocks"), blocks + 1);
    }
    for (size_t i = 0; i < COUNT(marks); i++)
        assert_int_equal(start[marks[i]], 1 + i);
    assert_ok(amxgemm_free(service->client, start));
    assert_int_equal(count_backing_bytes(), 0);
}

static void pages_that_cannot_be_shared_stay_as_they_were(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", "block-bytes=4M"));
    amxgemm_client *client = service->client;
    char *start = map_pages(16 * MIB);
    *start = 7;
    assert_fails(amxgemm_share(client, start, 16 * MIB, 0), LIMIT, "block-bytes");
    assert_fails(amxgemm_share(client, start, 0, 0), INVALID, "cannot be a block");
    assert_fails(amxgemm_share(client, start + 64, MIB, 0), INVALID, "the start of a page");
    assert_fails(amxgemm_share(client, NULL, MIB, 0), INVALID, "NULL");
    assert_ok(amxgemm_share(client, start + MIB, MIB, SIZE_MAX));
    assert_fails(amxgemm_share(client, start, 3 * MIB, 0), INVALID, "overlap a block");
    assert_fails(amxgemm_share(client, start + MIB, 1, 0), INVALID, "overlap a block");
    amxgemm_client *other = daemon_connect(&service->daemon);
    assert_fails(amxgemm_share(other, start + MIB, MIB, 0), INVALID, "another client's block");
    assert_fails(amxgemm_share(other, start, 3 * MIB, 0), INVALID, "another client's block");
    amxgemm_disconnect(other);
    require(mprotect(start + 8192, 4096, PROT_NONE) == 0);
    assert_fails(amxgemm_share(client, start, MIB, 0), INVALID, "cannot be read");
    assert_ok(amxgemm_free(client, start + MIB));
    assert_fails(amxgemm_share(client, start + 16384, 3 * MIB, 0), INVALID, "cannot be read");
    assert_int_equal(*start, 7);
    munmap(start, 16 * MIB);
    assert_fails(amxgemm_share(client, start, MIB, 0), INVALID, "outside mapped memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_freed_block_gives_its_pages_back_once_no_job_needs_them),
        SERVICE_TEST(a_cancelled_op_keeps_no_memory),
        SERVICE_TEST(a_freed_blocks_place_is_used_again_and_starts_as_zeroes),
        SERVICE_TEST(a_place_is_not_used_again_while_a_job_writes_to_it),
        SERVICE_TEST(deep_queues_in_ordinary_memory_use_up_no_quota),
        SERVICE_TEST(an_idle_clients_cache_yields_to_another_but_its_results_do_not),
        SERVICE_TEST(a_cache_shrinks_by_itself),
        SERVICE_TEST(a_refusal_that_a_cache_cannot_cure_leaves_it_alone),
        SERVICE_TEST(a_list_copies_its_slices_and_not_the_gaps),
        SERVICE_TEST(shared_pages_keep_their_contents_and_zeroes_cost_nothing),
        SERVICE_TEST(pages_that_cannot_be_shared_stay_as_they_were),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
