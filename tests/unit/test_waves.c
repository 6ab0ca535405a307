/* A job on a stack gives the same bits however it is cut into waves, paused, evicted and spread
 * over nodes. */
#include "tests/unit/rig.h"

enum {
    EXPERTS = 5,
    SIZE = 70,
    PER_ROW = 3,
    MANY_THREADS = 64 /* that the plans are for */
};

/* The one stack is the gate, up and down. C has a beta, so that a row summed twice would show. */
struct problem {
    struct matrix memory, a, experts, old_c, c;
    struct packed_weight stack;
    struct row_group group;
    struct routing routing, *routings[1];
    struct job job;
};

static void problem_init(struct problem *problem, struct random *random, int64_t m, bool is_layer)
{
    problem->stack = rig_layout(AMXGEMM_F32, SIZE, SIZE);
    problem->stack.experts = EXPERTS;
    problem->memory =
        matrix_create(AMXGEMM_F32, 1, stack_offset(&problem->stack, EXPERTS) / 4, 0, 0);
    matrix_randomise(&problem->memory, random);
    problem->stack.data = problem->memory.data;

    problem->a = matrix_random(random, AMXGEMM_F32, m, SIZE);
    problem->old_c = matrix_random(random, AMXGEMM_F32, is_layer ? m : m * PER_ROW, SIZE);
    problem->c = matrix_clone(&problem->old_c);
    problem->experts = matrix_create(AMXGEMM_S32, m, PER_ROW, 0, 0);
    for (int64_t i = 0; i < m * PER_ROW; i++)
        ((int32_t *)problem->experts.data)[i] = (int32_t)random_size(random, EXPERTS) - 1;
    problem->group = rig_group(&problem->a, &problem->c, 1, is_layer);
    problem->routing = (struct routing){.per_row = PER_ROW,
                                        .experts = problem->experts.data,
                                        .experts_stride_bytes = sizeof(int32_t[PER_ROW]),
                                        .up = is_layer ? &problem->stack : NULL,
                                        .down = is_layer ? &problem->stack : NULL};
    problem->routings[0] = &problem->routing;
}

static void problem_start(struct problem *problem, struct engine *engine)
{
    memcpy(problem->c.data, problem->old_c.data, matrix_bytes(&problem->c));
    problem->job = (struct job){.weight = &problem->stack,
                                .groups = &problem->group,
                                .group_count = 1,
                                .routings = problem->routings};
    engine_start(engine, &problem->job, 1);
}

static void problem_destroy(struct problem *problem)
{
    struct matrix *all[] = {&problem->memory, &problem->a, &problem->experts, &problem->old_c,
                            &problem->c};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
}

static struct engine *engine_with(int64_t workspace_bytes, int threads)
{
    const struct cpu cpu = cpu_detect();
    struct engine *engine =
        engine_create(&(struct engine_settings){.cpu = cpu,
                                                .isa = ISA_AVX512,
                                                .backend = BACKEND_NATIVE,
                                                .workspace_bytes = workspace_bytes},
                      threads);
    require(engine);
    return engine;
}

/* Runs up to `most` tasks, last first, and gives back one more. Returns whether it may pause. */
static bool step(struct job *job, int64_t most, int threads)
{
    const struct task_range range = job_take(job, most + 1);
    require(range.count > 0);
    const bool can_pause = task_range_can_pause(range);
    const int64_t ran = smaller(range.count, most);
    for (int64_t i = ran; i-- > 0;)
        task_run(job_pick_near(job, task_in(range, i), (int)(i % 2)), (int)(i % threads));
    job_settle(range, ran);
    return can_pause;
}

static struct matrix result_in_one_go(struct problem *problem)
{
    struct engine *engine = engine_with(0, 1);
    problem_start(problem, engine);
    assert_int_equal(problem->job.routed.wave.row_count, problem->a.rows);
    while (!job_is_done(&problem->job))
        step(&problem->job, INT32_MAX, 1);
    engine_finish(engine, &problem->job, 1);
    engine_destroy(engine);
    return matrix_clone(&problem->c);
}

/* With one chance in `odds` of an eviction at each pause, or with 0 none. Returns the first wave's
 * rows. */
static int64_t check(int64_t m, bool is_layer, int64_t most_tasks, int64_t odds)
{
    struct random random = random_seeded(m + odds);
    struct problem problem;
    problem_init(&problem, &random, m, is_layer);
    struct matrix expected = result_in_one_go(&problem);

    problem.stack.parts = (int)random_below(&random, 2) * (int)random_between(&random, 2, 5);
    struct engine *engine = engine_with(WORKSPACE_LEAST_BYTES, MANY_THREADS);
    problem_start(&problem, engine);
    const int64_t first_rows = problem.job.routed.wave.row_count;
    for (int64_t steps = 0; !job_is_done(&problem.job); steps++) {
        require(steps < 1000 * m);
        if (!step(&problem.job, random_between(&random, 1, most_tasks), MANY_THREADS))
            continue;
        if (odds > 0 && random_below(&random, odds) == 0)
            engine_evict(engine);
        if (random_below(&random, 20) == 0 && problem.job.cuts < 4)
            job_shorten_tasks(&problem.job, job_compute_ns(&problem.job) * 3 / 4);
    }
    engine_finish(engine, &problem.job, 1);
    assert_true(matrix_has_same_bits(&problem.c, &expected));
    engine_destroy(engine);
    matrix_destroy(&expected);
    problem_destroy(&problem);
    return first_rows;
}

static void more_rows_than_the_workspace_holds(void **state)
{
    (void)state;
    assert_true(check(4000, true, 100, 0) < 4000);
    assert_true(check(6000, false, 100, 0) < 6000);
}

static void evictions_at_random(void **state)
{
    (void)state;
    for (int64_t odds = 30; odds < 200; odds += 10) {
        check(200, true, 3, odds);
        check(50, false, 2, odds / 10);
    }
}

static void an_eviction_at_every_pause(void **state)
{
    (void)state;
    check(9, true, 1, 1);
    check(9, false, 1, 1);
}

static void an_eviction_among_the_sums(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct problem problem;
    problem_init(&problem, &random, 200, true);
    struct matrix expected = result_in_one_go(&problem);
    struct engine *engine = engine_with(0, 1);
    problem_start(&problem, engine);
    while (problem.job.next == 0)
        step(&problem.job, 1, 1);
    assert_true(problem.job.has_phase);
    engine_evict(engine);
    while (!job_is_done(&problem.job))
        step(&problem.job, 1, 1);
    engine_finish(engine, &problem.job, 1);
    assert_true(matrix_has_same_bits(&problem.c, &expected));
    engine_destroy(engine);
    matrix_destroy(&expected);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_rows_than_the_workspace_holds),
        cmocka_unit_test(evictions_at_random),
        cmocka_unit_test(an_eviction_at_every_pause),
        cmocka_unit_test(an_eviction_among_the_sums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
