/* Real threads take each of a round's tasks once, and none before A is packed, however late they
 * are and however soon its memory is used again. */
#include "daemon/gemm/engine.h"
#include "daemon/platform/clock.h"
#include "daemon/sched/round.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

#include <pthread.h>

enum {
    THREADS = 6,
    MAX_TASKS = 1024,
    ROUNDS = 1500
};

/* The counts are plain, so that ThreadSanitizer checks that the round orders them. */
struct race {
    struct lane lanes[THREADS];
    struct round round;
    int runs[MAX_TASKS];
    atomic_int endings, joined;
    atomic_bool was_early, is_over;
};

static void run_task(struct race *race, int64_t task)
{
    for (int64_t i = 0; task >= race->round.packing_end && i < race->round.packing_end; i++)
        if (race->runs[i] != 1)
            race->was_early = true;
    race->runs[task]++;
}

static void work(struct race *race, int own)
{
    int64_t done = 0;
    int lane = own;
    for (int64_t task; (task = round_claim(&race->round, own, own % 3, &lane)) != ROUND_NO_TASK;
         done++) {
        run_task(race, task);
        if (task % 7 == own)
            sched_yield();
    }
    if (done > 0 && round_report(&race->round, done))
        race->endings++;
    sched_yield();
}

/* It is told nothing of when rounds begin and end. */
static void *keep_working(void *context)
{
    struct race *race = context;
    const int own = ++race->joined;
    while (!race->is_over)
        work(race, own);
    return NULL;
}

static void run_round(struct race *race, struct engine *engine, struct random *random)
{
    const struct packed_weight weight =
        packed_weight_layout(format_find(AMXGEMM_BF16), random_size(random, 4000),
                             random_size(random, 4000), (struct scaling){0});
    const struct row_group rows = {.rows = random_size(random, 40), .a_dtype = AMXGEMM_F32};
    struct job job = {&weight, method_find(&weight, AMXGEMM_F32), &rows, .group_count = 1};
    engine_start(engine, &job, 1);
    memset(race->runs, 0, sizeof race->runs);
    race->endings = 0;

    struct round *round = &race->round;
    assert_true(round_begin(round, &job, 1, random_between(random, 0, 1) ? 1 : THREADS,
                            (int)random_between(random, 1, 4)));
    const int64_t end = round->packing_end + job.end;
    require(end <= MAX_TASKS);
    const bool trims = random_between(random, 0, 1);
    while (race->endings == 0) {
        if (trims && round_trim(round, 1))
            race->endings++;
        if (random_between(random, 0, 1))
            work(race, 0);
        sched_yield();
    }
    assert_in_range(round->end, trims ? round->packing_end + 1 : end, end);
    for (int64_t task = 0; task < end; task++)
        assert_int_equal(race->runs[task], task < round->end);
    round_settle(round);
    assert_int_equal(job_is_done(&job), round->end == end);
    assert_int_equal(race->endings, 1);
    engine_finish(engine, &job, 1);
}

static void each_task_runs_once_after_the_packing_and_one_thread_ends_the_round(void **state)
{
    (void)state;
    static struct race race;
    race.round.lanes = race.lanes;
    struct engine *engine = engine_create(
        &(struct engine_settings){cpu_detect(), ISA_PORTABLE, .backend = BACKEND_NATIVE}, THREADS);
    require(engine);
    pthread_t threads[THREADS - 1];
    for (size_t i = 0; i < COUNT(threads); i++)
        require(pthread_create(&threads[i], NULL, keep_working, &race) == 0);

    struct random random = random_seeded(5);
    const int64_t end_ns = clock_now_ns() + NS_PER_SECOND; /* yields are slow on a busy machine */
    for (int i = 0; i < ROUNDS && clock_now_ns() < end_ns; i++)
        run_round(&race, engine, &random);
    race.is_over = true;
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_false(race.was_early);
    engine_destroy(engine);
}

/* A worker that lost its core may come back with the number of lanes of an earlier round. */
static void a_late_worker_takes_from_the_front_of_a_round_that_can_be_trimmed(void **state)
{
    (void)state;
    static struct race race;
    struct round *round = &race.round;
    round->lanes = race.lanes;
    struct engine *engine = engine_create(
        &(struct engine_settings){cpu_detect(), ISA_PORTABLE, .backend = BACKEND_NATIVE}, THREADS);
    const struct packed_weight weight =
        packed_weight_layout(format_find(AMXGEMM_BF16), 4096, 4096, (struct scaling){0});
    const struct row_group rows = {.rows = 1, .a_dtype = AMXGEMM_F32};
    struct job job = {&weight, method_find(&weight, AMXGEMM_F32), &rows, .group_count = 1};
    require(engine);
    engine_start(engine, &job, 1);
    assert_true(round_begin(round, &job, 1, 1, 1));
    for (int64_t i = 0; i < round->packing_end; i++)
        assert_int_equal(round_claim(round, 0, 0, &(int){0}), i);
    assert_false(round_report(round, round->packing_end));

    round->filled_lanes = THREADS;
    assert_int_equal(round_claim(round, 1, 0, &(int){1}), round->packing_end);
    assert_false(round_trim(round, 1));
    assert_true(round_report(round, 1));
    round_settle(round);
    assert_int_equal(job.next, 1);
    engine_finish(engine, &job, 1);
    engine_destroy(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_after_the_packing_and_one_thread_ends_the_round),
        cmocka_unit_test(a_late_worker_takes_from_the_front_of_a_round_that_can_be_trimmed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
