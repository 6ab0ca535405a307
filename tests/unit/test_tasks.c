/* Jobs need no pool: their tasks give the same bits in any order that their phases allow. */
#include "tests/unit/rig.h"

enum {
    THREADS = 11, /* that the plans are for */
    JOBS = 2,
    MAX_TAKEN = 64,
    KINDS = TASK_REDUCE + 1
};

/* C starts with values and has a beta, so that a task that ran twice would show. */
struct problem {
    struct matrix a, w, old_c, expected, c;
    struct rig_weight weight;
    struct row_group group;
    struct job job;
};

/* Its threads each hold a task for any length of time. */
struct scheduler {
    struct engine *engine;
    struct random random;
    struct task_range taken[MAX_TAKEN];
    int64_t taken_count;
    int64_t runs[KINDS];
};

static struct problem problem_create(const struct rig *rig, struct random *random, int64_t m,
                                     int64_t k, int64_t n)
{
    const struct types types = rig_types(rig);
    struct problem problem = {.a = matrix_random(random, types.a, m, k)};
    rig_plant_outliers(rig, &problem.a, random);
    problem.w = matrix_random(random, types.w, n, k);
    problem.old_c = matrix_random(random, AMXGEMM_F32, m, n);
    problem.expected = matrix_clone(&problem.old_c);
    problem.c = matrix_clone(&problem.old_c);
    problem.weight = rig_pack(rig, &problem.w, n);
    problem.group = rig_group(&problem.a, &problem.expected, 1, 1000);
    rig_run(rig, &problem.weight, &problem.group, 1);
    problem.group.c = problem.c.data;
    return problem;
}

static void problem_destroy(struct problem *problem)
{
    struct matrix *all[] = {&problem->a,        &problem->w, &problem->old_c,
                            &problem->expected, &problem->c, &problem->weight.memory};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
}

/* Now and then it gives them straight back. */
static void take_some(struct scheduler *scheduler, struct job *job)
{
    int64_t most =
        smaller(random_between(&scheduler->random, 1, 3), MAX_TAKEN - scheduler->taken_count);
    struct task_range range = job_take(job, most);
    if (range.count == 0)
        return;
    if (random_between(&scheduler->random, 0, 9) == 0) {
        job_settle(range, 0);
        return;
    }
    for (int64_t i = 0; i < range.count; i++)
        scheduler->taken[scheduler->taken_count++] =
            (struct task_range){job, range.kind, range.first + i, 1};
}

static void run_any(struct scheduler *scheduler)
{
    struct task_range *slot =
        &scheduler->taken[random_between(&scheduler->random, 0, scheduler->taken_count - 1)];
    const struct task_range range = *slot;
    *slot = scheduler->taken[--scheduler->taken_count];
    assert_true(task_ns(task_in(range, 0)) > 0);
    task_run(task_in(range, 0), (int)random_between(&scheduler->random, 0, THREADS - 1));
    job_settle(range, 1);
    scheduler->runs[range.kind]++;
}

/* Evicting too often would never let a job finish. */
static void schedule(struct scheduler *scheduler, struct job *const jobs[JOBS])
{
    int evictions = 3;
    while (!job_is_done(jobs[0]) || !job_is_done(jobs[1])) {
        struct job *job = jobs[random_between(&scheduler->random, 0, JOBS - 1)];
        int64_t move = random_between(&scheduler->random, 0, 19);
        if (move == 0 && evictions-- > 0)
            engine_evict(scheduler->engine);
        else if (move == 1 && job->running == 0 && job->cuts == 1)
            job_shorten_tasks(job, job_compute_ns(job) * 3 / 4);
        else if (move < 8 || scheduler->taken_count == 0)
            take_some(scheduler, job);
        else
            run_any(scheduler);
    }
}

static void two_jobs_interleaved_at_random_get_the_bits_they_would_alone(void **state)
{
    const struct rig *rig = *state;
    struct scheduler scheduler = {engine_create(&rig->settings, THREADS),
                                  .random = random_seeded(71)};
    require(scheduler.engine);
    struct problem problems[JOBS] = {problem_create(rig, &scheduler.random, 50, 1500, 100),
                                     problem_create(rig, &scheduler.random, 3, 30000, 40)};

    for (int round = 0; round < 6; round++) {
        for (struct problem *problem = problems; problem < problems + JOBS; problem++) {
            memcpy(problem->c.data, problem->old_c.data, matrix_bytes(&problem->c));
            problem->job = rig_job(rig, &problem->weight, &problem->group, 1);
            engine_start(scheduler.engine, &problem->job, 1);
        }
        schedule(&scheduler, (struct job *[]){&problems[0].job, &problems[1].job});
        for (struct problem *problem = problems; problem < problems + JOBS; problem++) {
            engine_finish(scheduler.engine, &problem->job, 1);
            assert_true(matrix_has_same_bits(&problem->expected, &problem->c));
        }
    }
    assert_true(scheduler.runs[TASK_PACK_A] > 0 &&
                scheduler.runs[TASK_COMPUTE] + scheduler.runs[TASK_REDUCE] > 0);
    assert_int_equal(scheduler.runs[TASK_REDUCE] > 0, rig->method->is_exact);
    for (int i = 0; i < JOBS; i++)
        problem_destroy(&problems[i]);
    engine_destroy(scheduler.engine);
}

/* The second weight is the narrower, as keys and values are than queries. */
static void jobs_with_one_a_pack_it_once_but_for_evictions(void **state)
{
    const struct rig *rig = *state;
    struct scheduler scheduler = {engine_create(&rig->settings, THREADS),
                                  .random = random_seeded(72)};
    struct random same[JOBS] = {random_seeded(73), random_seeded(73)};
    struct problem problems[JOBS] = {
        problem_create(rig, &same[0], 70, 700, 200),
        problem_create(rig, &same[1], 70, 700, 200 - 26 * RIG_GROUP_SIZES)};
    require(scheduler.engine);
    problems[1].group.a = problems[0].group.a;

    for (int round = 0; round < 6; round++) {
        struct job jobs[JOBS];
        for (int i = 0; i < JOBS; i++) {
            memcpy(problems[i].c.data, problems[i].old_c.data, matrix_bytes(&problems[i].c));
            jobs[i] = rig_job(rig, &problems[i].weight, &problems[i].group, 1);
        }
        engine_start(scheduler.engine, jobs, JOBS);
        struct task_range packing = job_take(jobs, INT64_MAX);
        for (int64_t i = 0; i < packing.count; i++)
            task_run(task_in(packing, i), 0);
        job_settle(packing, packing.count);
        struct task_range first = job_take(&jobs[1], 1);
        assert_true(packing.kind == TASK_PACK_A && first.kind == TASK_COMPUTE);
        job_settle(first, 0);

        schedule(&scheduler, (struct job *[]){&jobs[0], &jobs[1]});
        engine_finish(scheduler.engine, jobs, JOBS);
        for (int i = 0; i < JOBS; i++)
            assert_true(matrix_has_same_bits(&problems[i].expected, &problems[i].c));
    }
    for (int i = 0; i < JOBS; i++)
        problem_destroy(&problems[i]);
    engine_destroy(scheduler.engine);
}

/* No task runs, so neither operand need exist. */
static void a_phase_waits_for_the_last_task_of_the_one_before(void **state)
{
    const struct rig *rig = *state;
    struct rig_weight weight = {.packed = rig_layout(rig->method->format->dtype, 4096, 4096)};
    struct job job = rig_job(rig, &weight, &(struct row_group){.rows = 100}, 1);
    engine_start(rig->engine, &job, 1);
    struct task_range first = job_take(&job, 1);
    struct task_range rest = job_take(&job, INT64_MAX);
    assert_true(first.kind == TASK_PACK_A && rest.kind == TASK_PACK_A && rest.first == 1);

    job_settle(rest, rest.count);
    assert_int_equal(job_take(&job, 1).count, 0);
    job_settle(first, 1);
    struct task_range blocks = job_take(&job, INT64_MAX);
    assert_true(blocks.kind == TASK_COMPUTE && blocks.count == plan_blocks(&job.choice.plan));
    assert_false(job_is_done(&job));
    job_settle(blocks, blocks.count);
    assert_true(job_is_done(&job));
    engine_finish(rig->engine, &job, 1);
}

static void a_lease_gets_the_lowest_room_and_only_an_unpinned_one_is_evicted(void **state)
{
    (void)state;
    struct workspace workspace = {0};
    require(workspace_open(&workspace, workspace_limits(WORKSPACE_LEAST_BYTES), 1, NULL));
    struct lease leases[4] = {0};
    for (int i = 0; i < 3; i++)
        assert_true(workspace_lease(&workspace, &leases[i], WORKSPACE_LEAST_BYTES / 3));
    assert_false(workspace_lease(&workspace, &leases[3], CHUNK_BYTES));

    leases[1].is_pinned = true;
    workspace_evict(&workspace);
    assert_true(!leases[0].data && leases[1].data && !leases[2].data);
    assert_false(workspace_lease(&workspace, &leases[0], WORKSPACE_LEAST_BYTES / 3 + CHUNK_BYTES));
    assert_true(workspace_lease(&workspace, &leases[2], CHUNK_BYTES));
    assert_ptr_equal(leases[2].data, workspace.shared.base);
    assert_true(workspace_lease(&workspace, &leases[3], WORKSPACE_LEAST_BYTES / 3));
    assert_ptr_equal(leases[3].data, leases[1].data + leases[1].bytes);
    workspace_close(&workspace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lease_gets_the_lowest_room_and_only_an_unpinned_one_is_evicted),
    };
    const struct kernel_test kernel_tests[] = {
        KERNEL_TEST(two_jobs_interleaved_at_random_get_the_bits_they_would_alone, EVERY_KERNEL),
        KERNEL_TEST(jobs_with_one_a_pack_it_once_but_for_evictions, EVERY_KERNEL),
        KERNEL_TEST(a_phase_waits_for_the_last_task_of_the_one_before, AMXGEMM_BF16),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return rig_test_kernels(kernel_tests, COUNT(kernel_tests)) || failures;
}
