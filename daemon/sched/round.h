/* A *round* is the tasks of a pass that its workers can get through without the schedule's lock:
 * any packing of A, and then one phase of each job.
 *
 * The tasks lie in *lanes*. A worker takes from the front of its own, so that it shares no cache
 * line and reads the same part of a weight every time, and then from the back of the others. So a
 * worker that is late, or never comes, holds up only a task that it has begun.
 *
 * On several homes (see platform/placement.h), the lanes belong to them in turn, and each has tasks
 * that read its own home's memory. A worker tries all of its home's lanes before any other. A round
 * with one lane leaves that to job_pick_near.
 *
 * Whatever is in a lane can run at once, and a round cannot end while a task is unreported. A
 * worker may therefore look into a round at any time, even after its memory has gone to another
 * pass. */
#ifndef SCHED_ROUND_H
#define SCHED_ROUND_H

#include "daemon/gemm/job.h"
#include "daemon/platform/pool.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
    ROUND_MAX_JOBS = 64
};

#define ROUND_NO_TASK INT64_C(-1)

/* The first of its tasks that are left in the lower half, and their end in the upper. */
struct lane {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t tasks;
};

/* It starts as zeroes but for `lanes`, which are empty and as many as the workers. */
struct round { // NOLINT(clang-analyzer-optin.performance.Padding)
    struct lane *lanes;

    /* Tasks are numbered through the packing, and on through the rest. */
    int64_t packing_end, end;
    int lane_count, home_count; /* after the packing, which has one of each */
    bool has_placeholders;
    size_t packing_count, range_count;

    /* The lanes are filled once for the packing and once for the rest. */
    _Atomic uint32_t filling;
    _Atomic uint32_t emptied; /* the filling of which a worker has found nothing left */
    atomic_int filled_lanes, filled_homes;
    bool has_more;          /* than this filling */
    atomic_bool is_packing; /* a hint that more tasks are worth waiting for */

    alignas(CACHE_LINE_BYTES) _Atomic int64_t unreported; /* tasks of this filling */
    _Atomic int64_t busy_ns;                              /* of all the pass's rounds */

    alignas(CACHE_LINE_BYTES) struct task_range ranges[ROUND_MAX_JOBS], packing[ROUND_MAX_JOBS];
};

/* ---- For the holder of the schedule's lock ---- */

/* Takes what the jobs can do now, or with no jobs makes one task that is not the engine's. Returns
 * false if there is nothing: they are done, or the workspace has no room. */
bool round_begin(struct round *round, struct job *jobs, size_t count, int lanes, int homes);

/* Gives up the tasks that no worker has taken, but for the first `kept`. Only a round of one lane
 * can, and only once its A is packed. Returns whether that has ended the round. */
bool round_trim(struct round *round, int64_t kept);

/* For one that has ended. Returns whether its jobs may now lose their workspace. */
bool round_settle(struct round *round);

/* ---- For any thread ---- */

/* `*lane` is where to look first. It starts as `own`, and follows the worker's thefts. */
int64_t round_claim(struct round *round, int own, int home, int *lane);

/* Once for each number that has been claimed, by a worker of this home. */
struct task round_task(const struct round *round, int64_t number, int home);

/* Returns true to the one caller that ends the round. */
bool round_report(struct round *round, int64_t tasks);

/* It may go on saying so until a worker has found otherwise. */
static inline bool round_has_tasks(const struct round *round)
{
    return atomic_load_explicit(&round->filling, memory_order_relaxed) !=
           atomic_load_explicit(&round->emptied, memory_order_relaxed);
}

#endif
