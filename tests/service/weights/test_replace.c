/* AMXGEMM_REPLACE swaps a weight's content in one step, and keeps its ID. */
#include "tests/service/harness/service.h"

#include <pthread.h>
#include <stdatomic.h>

static amxgemm_weight_desc replacement(const struct matrix *w)
{
    amxgemm_weight_desc desc = desc_of("w", w, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    return desc;
}

static void the_id_stays_and_the_content_changes(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem.op.weight = register_desc(service->client, replacement(&problem.w));
    amxgemm_weight_info before = look_up(service->client, "w");
    int64_t packed_bytes = daemon_figure(&service->daemon, "packed_bytes");

    matrix_randomise(&problem.w, &service->random);
    assert_int_equal(register_desc(service->client, replacement(&problem.w)), before.id);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    amxgemm_weight_info after = look_up(service->client, "w");
    assert_memory_not_equal(after.content_hash, before.content_hash, sizeof after.content_hash);
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), packed_bytes);
    problem_destroy(&problem);
}

static void another_shape_or_type_is_refused(void **state)
{
    static const struct mistake mistakes[] = {
        MISTAKE(amxgemm_weight_desc, n, 39, INVALID, "but has n 39, k 24 and dtype f32"),
        MISTAKE(amxgemm_weight_desc, k, 23, INVALID, "but has n 40, k 23 and dtype f32"),
        MISTAKE(amxgemm_weight_desc, dtype, AMXGEMM_S8, INVALID, "k 24 and dtype s8"),
        MISTAKE(amxgemm_weight_desc, name, 0, INVALID, "AMXGEMM_REPLACE needs a name"),
    };
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem.op.weight = register_matrix(service->client, "w", &problem.w);
    for (const struct mistake *m = mistakes; m < mistakes + COUNT(mistakes); m++) {
        amxgemm_weight_desc desc = replacement(&problem.w);
        mistake_make(m, &desc);
        assert_refused_for(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), m);
    }
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void an_accepted_list_keeps_the_old_content(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct matrix newer = matrix_random(&service->random, AMXGEMM_F32, SMALL_N, SMALL_K);
    problem.op.weight = register_matrix(service->client, "w", &problem.w);
    amxgemm_client *other = daemon_connect(&service->daemon);
    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket ticket = submit_one(service->client, &problem.op);

    assert_ok(amxgemm_unregister(other, register_desc(other, replacement(&newer))));
    assert_fails(amxgemm_wait(service->client, ticket, 0), TIMEOUT, "still running");
    assert_ok(amxgemm_cancel(service->client, obstacle));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(problem_is_solved(&problem));
    amxgemm_disconnect(other);
    matrix_destroy(&newer);
    problem_destroy(&problem);
}

enum {
    VERSIONS = 12,
    SIDE = 1100 /* two strips */
};

struct replacer {
    amxgemm_client *client;
    struct matrix w;
    atomic_bool finished;
};

/* Version v of the weight is v everywhere. */
static void *replace_repeatedly(void *context)
{
    struct replacer *replacer = context;
    amxgemm_weight_desc desc = replacement(&replacer->w);
    for (int version = 1; version <= VERSIONS; version++) {
        matrix_fill(&replacer->w, version);
        if (!succeeds(amxgemm_register(replacer->client, &desc, &(amxgemm_weight_id){0})))
            break;
    }
    replacer->finished = true;
    return NULL;
}

static void a_product_sees_one_version_throughout(void **state)
{
    const struct service *service = *state;
    static struct replacer replacer;
    replacer.client = daemon_connect(&service->daemon);
    replacer.w = matrix_create(AMXGEMM_F32, SIDE, SIDE, 0, 0);
    matrix_fill(&replacer.w, 0);
    float sums[SIDE];
    struct matrix a = matrix_create(AMXGEMM_F32, 1, SIDE, 0, 0);
    struct matrix c = matrix_view(sums, AMXGEMM_F32, 1, SIDE, 0);
    matrix_fill(&a, 1);
    amxgemm_op op = op_of(register_matrix(service->client, "w", &replacer.w), &a, &c);

    pthread_t thread;
    require(pthread_create(&thread, NULL, replace_repeatedly, &replacer) == 0);
    float latest = 0;
    for (bool last = false; !last;) {
        last = replacer.finished;
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_true(sums[0] >= latest && (int)sums[0] % SIDE == 0);
        latest = sums[0];
        for (int j = 0; j < SIDE; j++)
            assert_true(sums[j] == latest);
    }
    pthread_join(thread, NULL);
    assert_true(latest == VERSIONS * SIDE);
    amxgemm_disconnect(replacer.client);
    matrix_destroy(&replacer.w);
    matrix_destroy(&a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_id_stays_and_the_content_changes),
        SERVICE_TEST(another_shape_or_type_is_refused),
        SERVICE_TEST(an_accepted_list_keeps_the_old_content),
        SERVICE_TEST(a_product_sees_one_version_throughout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
