/* Takes the jobs' tasks, hands them to the pool, and gives back those that the brake stopped. */
#include "tests/runner/runner.h"

#include "daemon/platform/clock.h"

#include <assert.h>
#include <unistd.h>

enum {
    WARM_UP_US = 2000 /* long enough that every thread arrives to take an item of its own */
};

static void warm_up_thread(void *engine, int64_t item, int thread)
{
    (void)item;
    engine_warm_up(engine, thread);
    usleep(WARM_UP_US);
}

void runner_warm_up(struct engine *engine, struct pool *pool)
{
    pool_run(pool, &(struct pool_work){warm_up_thread, engine, .end = pool_threads(pool)});
}

static void run_task(void *ranges, int64_t item, int thread)
{
    const struct task_range *range = ranges;
    for (; item >= range->count; range++)
        item -= range->count;
    task_run(task_in(*range, item), thread);
}

static void run_ranges(struct pool *pool, struct task_range *ranges, size_t count,
                       const struct pool_brake *brake)
{
    struct pool_work work = {run_task, ranges, .brake = brake};
    for (size_t i = 0; i < count; i++)
        work.end += ranges[i].count;
    int64_t ran = pool_run(pool, &work);
    for (size_t i = 0; i < count; ran -= ranges[i++].count)
        job_settle(ranges[i], clamp(ran, 0, ranges[i].count));
}

/* Runs the phases that lead up to such tasks. They are short, or have no more tasks than there are
 * threads, so there is nothing to gain by stopping among them. */
static struct task_range take_pausable_tasks(struct pool *pool, struct job *job)
{
    for (;;) {
        struct task_range range = job_take(job, INT64_MAX);
        if (range.count == 0 || task_range_can_pause(range))
            return range;
        run_ranges(pool, &range, 1, NULL);
    }
}

/* Advances as many of the jobs as the workspace has room for. Returns false if that is none. */
static bool advance(struct pool *pool, struct job *jobs, size_t count,
                    const struct pool_brake *brake)
{
    struct task_range ranges[RUNNER_MAX_JOBS];
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        ranges[taken] = take_pausable_tasks(pool, &jobs[i]);
        taken += ranges[taken].count > 0;
    }
    if (taken > 0)
        run_ranges(pool, ranges, taken, brake);
    return taken > 0;
}

static bool are_done(const struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!job_is_done(&jobs[i]))
            return false;
    return true;
}

bool runner_run(struct engine *engine, struct pool *pool, struct job *jobs, size_t count,
                const struct pool_brake *brake)
{
    assert(count <= RUNNER_MAX_JOBS);
    bool is_timed = count == 1 && job_wants_timing(jobs);
    int64_t start_ns = is_timed ? clock_now_ns() : 0;
    while (!are_done(jobs, count)) {
        const bool had_room = advance(pool, jobs, count, brake);
        if (are_done(jobs, count))
            break;
        if (!had_room)
            engine_evict(engine);
        else if (pool_brake_is_on(brake))
            return false;
    }
    if (is_timed)
        jobs->ns = clock_now_ns() - start_ns;
    return true;
}
