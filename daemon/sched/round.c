/* Fills the lanes, and counts the tasks out and in again. */
#include "daemon/sched/round.h"

#define MOST_TASKS (INT64_C(1) << 24) /* of one job, so that the numbers of all fit a lane */
#define ONE_AT_END (UINT64_C(1) << 32)

/* A lone lane is taken only from the front, so that what has run when it is trimmed is a prefix.
 * Its own word says so, since all else that a late worker knows may be of an earlier round. */
#define FRONT_ONLY (UINT64_C(1) << 63)

static int64_t first_of(uint64_t tasks)
{
    return (int64_t)(tasks % ONE_AT_END);
}

static int64_t end_of(uint64_t tasks)
{
    return (int64_t)(tasks % FRONT_ONLY / ONE_AT_END);
}

static uint64_t tasks_between(int64_t first, int64_t end)
{
    return (uint64_t)end * ONE_AT_END + (uint64_t)first;
}

/* Once the last lane is filled the round may end, and another begin. Counting the filling late then
 * only makes workers look once more. */
static void fill(struct round *round, int64_t first, int64_t end, int lanes)
{
    round->has_more = end < round->end;
    atomic_store_explicit(&round->unreported, end - first, memory_order_relaxed);
    atomic_store_explicit(&round->filled_lanes, lanes, memory_order_relaxed);
    for (int i = 0; i < lanes; i++)
        atomic_store_explicit(&round->lanes[i].tasks,
                              tasks_between(first + share_start(i, lanes, end - first),
                                            first + share_start(i + 1, lanes, end - first)) |
                                  (lanes == 1 ? FRONT_ONLY : 0),
                              memory_order_release);
    atomic_fetch_add_explicit(&round->filling, 1, memory_order_release);
}

/* The packing is as good as done, since nothing else of the round can start before it is. */
static void take_from(struct round *round, struct job *job)
{
    struct task_range range = job_take(job, MOST_TASKS);
    if (range.count > 0 && range.kind == TASK_PACK_A) {
        round->packing[round->packing_count++] = range;
        round->packing_end += range.count;
        round->end += range.count;
        job_settle(range, range.count);
        range = job_take(job, MOST_TASKS);
    }
    if (range.count > 0)
        round->ranges[round->range_count++] = range;
    round->end += range.count;
}

bool round_begin(struct round *round, struct job *jobs, size_t count, int lanes)
{
    round->packing_count = round->range_count = 0;
    round->packing_end = 0;
    round->end = count == 0;
    for (size_t i = 0; i < count; i++)
        take_from(round, &jobs[i]);
    if (round->end == 0)
        return false;
    round->lane_count = (int)smaller(lanes, round->end - round->packing_end);
    atomic_store_explicit(&round->is_packing, round->packing_end > 0, memory_order_relaxed);
    if (round->packing_end > 0)
        fill(round, 0, round->packing_end, 1);
    else
        fill(round, 0, round->end, round->lane_count);
    return true;
}

static bool can_pause(const struct round *round)
{
    for (size_t i = 0; i < round->range_count; i++)
        if (!task_range_can_pause(round->ranges[i]))
            return false;
    return true;
}

bool round_trim(struct round *round, int64_t kept)
{
    if (round->lane_count > 1 || round->range_count == 0 || !can_pause(round))
        return false;
    uint64_t tasks = atomic_load(&round->lanes->tasks);
    int64_t end;
    do {
        end = larger(first_of(tasks), round->packing_end + kept);
        if (end >= end_of(tasks))
            return false;
    } while (!atomic_compare_exchange_weak(&round->lanes->tasks, &tasks,
                                           tasks_between(first_of(tasks), end) | FRONT_ONLY));
    round->end = end;
    return round_report(round, end_of(tasks) - end);
}

bool round_settle(struct round *round)
{
    const bool may_pause = can_pause(round);
    int64_t ran = round->end - round->packing_end;
    for (size_t i = 0; i < round->range_count; ran -= round->ranges[i++].count)
        job_settle(round->ranges[i], clamp(ran, 0, round->ranges[i].count));
    return may_pause;
}

/* Acquire: the round, and all that it points to, as it was when the lane was filled. */
static int64_t take(struct lane *lane, bool is_own)
{
    uint64_t tasks = atomic_load_explicit(&lane->tasks, memory_order_relaxed);
    while (first_of(tasks) < end_of(tasks)) {
        const bool from_front = is_own || tasks & FRONT_ONLY;
        if (atomic_compare_exchange_weak_explicit(&lane->tasks, &tasks,
                                                  from_front ? tasks + 1 : tasks - ONE_AT_END,
                                                  memory_order_acquire, memory_order_relaxed))
            return from_front ? first_of(tasks) : end_of(tasks) - 1;
    }
    return ROUND_NO_TASK;
}

int64_t round_claim(struct round *round, int own, int *lane)
{
    const uint32_t filling = atomic_load_explicit(&round->filling, memory_order_acquire);
    const int lanes = atomic_load_explicit(&round->filled_lanes, memory_order_relaxed);
    for (int i = 0; i < lanes; i++) {
        if (atomic_load_explicit(&round->emptied, memory_order_relaxed) == filling)
            return ROUND_NO_TASK;
        const int index = (*lane + i) % lanes;
        const int64_t task = take(&round->lanes[index], index == own % lanes);
        if (task != ROUND_NO_TASK) {
            *lane = lanes > 1 ? index : own;
            return task;
        }
    }
    atomic_store_explicit(&round->emptied, filling, memory_order_relaxed);
    return ROUND_NO_TASK;
}

struct task round_task(const struct round *round, int64_t number)
{
    const bool packs = number < round->packing_end;
    const struct task_range *range = packs ? round->packing : round->ranges;
    for (number -= packs ? 0 : round->packing_end; number >= range->count; range++)
        number -= range->count;
    return task_in(*range, number);
}

bool round_report(struct round *round, int64_t tasks)
{
    /* Release these tasks' results, and acquire everyone else's. */
    if (atomic_fetch_sub_explicit(&round->unreported, tasks, memory_order_acq_rel) != tasks)
        return false;
    if (!round->has_more)
        return true;
    fill(round, round->packing_end, round->end, round->lane_count);
    atomic_store_explicit(&round->is_packing, false, memory_order_release);
    return false;
}
