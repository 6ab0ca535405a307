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

/* After the packing, tasks are numbered home by home. Each has a share of every range, even of a
 * weight that is whole on another: reading that from afar costs no more than waiting would. */
static struct span share_of(struct task_range range, int home, int homes)
{
    const int64_t first = share_start(home, homes, range.count);
    return (struct span){first, share_start(home + 1, homes, range.count) - first};
}

static int64_t tasks_at_home(const struct round *round, int home)
{
    int64_t count = 0;
    for (size_t i = 0; i < round->range_count; i++)
        count += share_of(round->ranges[i], home, round->home_count).count;
    return count;
}

/* Once the last lane is filled the round may end, and another begin. Counting the filling late then
 * only makes workers look once more. */
static void fill(struct round *round, int64_t first, int64_t end, int lanes, int homes)
{
    round->has_more = end < round->end;
    atomic_store_explicit(&round->unreported, end - first, memory_order_relaxed);
    atomic_store_explicit(&round->filled_lanes, lanes, memory_order_relaxed);
    atomic_store_explicit(&round->filled_homes, homes, memory_order_relaxed);
    for (int home = 0; home < homes; home++) {
        const int64_t count = homes == 1 ? end - first : tasks_at_home(round, home);
        const int64_t rows = divide_up(lanes - home, homes);
        for (int row = 0; row < rows; row++)
            atomic_store_explicit(&round->lanes[row * homes + home].tasks,
                                  tasks_between(first + share_start(row, rows, count),
                                                first + share_start(row + 1, rows, count)) |
                                      (lanes == 1 ? FRONT_ONLY : 0),
                                  memory_order_release);
        first += count;
    }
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

bool round_begin(struct round *round, struct job *jobs, size_t count, int lanes, int homes)
{
    round->packing_count = round->range_count = 0;
    round->packing_end = 0;
    round->end = count == 0;
    for (size_t i = 0; i < count; i++)
        take_from(round, &jobs[i]);
    if (round->end == 0)
        return false;
    round->lane_count = (int)smaller(lanes, round->end - round->packing_end);
    round->home_count = round->lane_count < homes ? 1 : homes;
    round->has_placeholders = lanes == 1;
    atomic_store_explicit(&round->is_packing, round->packing_end > 0, memory_order_relaxed);
    if (round->packing_end > 0)
        fill(round, 0, round->packing_end, 1, 1);
    else
        fill(round, 0, round->end, round->lane_count, round->home_count);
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

int64_t round_claim(struct round *round, int own, int home, int *lane)
{
    const uint32_t filling = atomic_load_explicit(&round->filling, memory_order_acquire);
    const int lanes = atomic_load_explicit(&round->filled_lanes, memory_order_relaxed);
    const int homes =
        (int)larger(atomic_load_explicit(&round->filled_homes, memory_order_relaxed), 1);
    const int rows = (int)divide_up(lanes, homes);
    for (int i = 0; i < rows * homes; i++) {
        if (atomic_load_explicit(&round->emptied, memory_order_relaxed) == filling)
            return ROUND_NO_TASK;
        const int row = (*lane / homes + i) % rows;
        const int index = row * homes + (home + i / rows) % homes;
        const int64_t task = index < lanes
                                 ? take(&round->lanes[index], i < rows && row == own / homes % rows)
                                 : ROUND_NO_TASK;
        if (task != ROUND_NO_TASK) {
            *lane = lanes > 1 ? index : own;
            return task;
        }
    }
    atomic_store_explicit(&round->emptied, filling, memory_order_relaxed);
    return ROUND_NO_TASK;
}

struct task round_task(const struct round *round, int64_t number, int home)
{
    const bool packs = number < round->packing_end;
    const struct task_range *ranges = packs ? round->packing : round->ranges;
    const size_t count = packs ? round->packing_count : round->range_count;
    number -= packs ? 0 : round->packing_end;
    for (size_t i = 0;; i++) {
        const struct task_range range = ranges[i % count];
        const struct span share = share_of(range, (int)(i / count), packs ? 1 : round->home_count);
        if (number < share.count) {
            const struct task task = task_in(range, share.first + number);
            return round->has_placeholders ? job_pick_near(range.job, task, home) : task;
        }
        number -= share.count;
    }
}

bool round_report(struct round *round, int64_t tasks)
{
    /* Release these tasks' results, and acquire everyone else's. */
    if (atomic_fetch_sub_explicit(&round->unreported, tasks, memory_order_acq_rel) != tasks)
        return false;
    if (!round->has_more)
        return true;
    fill(round, round->packing_end, round->end, round->lane_count, round->home_count);
    atomic_store_explicit(&round->is_packing, false, memory_order_release);
    return false;
}
