/* A *job* multiplies some row groups by one weight. It is done in *tasks*, which are the
 * caller's to run, on any of its threads and among any other jobs' tasks.
 *
 * Tasks come in *phases*. Each depends on all of the phase before, and on none of its own:
 *
 *     pack A ──► compute ──► and again, if A has more rows than can be packed at once
 *     pack A ──► compute parts ──► reduce                if the plan splits K
 *
 * Where A is read in place, there is nothing to pack. A job on a stack of experts has the phases
 * of experts/wave.h instead. task_run and task_ns are for any thread. The
 * rest change the job or its workspace, and are for one thread at a time. */
#ifndef GEMM_JOB_H
#define GEMM_JOB_H

#include "daemon/gemm/experts/wave.h"
#include "daemon/gemm/packed_a.h"
#include "daemon/gemm/spread.h"
#include "daemon/gemm/tuning/tuner.h"

enum task_kind {
    TASK_PACK_A,       /* some slices of some tiles */
    TASK_COMPUTE,      /* a block of C, or some of its panels */
    TASK_COMPUTE_PART, /* a block, over one part of K */
    TASK_REDUCE,       /* a block of C, from its parts */
    TASK_WAVE          /* any task of a job on a stack */
};

/* See experts/routed.c. */
struct routed_state {
    struct wave wave;
    enum wave_phase phase;
    int64_t most_rows; /* in a wave */
    bool is_hurried;   /* this wave must not pause */
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by who sets them
struct job {
    /* The caller sets these and zeroes the rest. They are borrowed until the job is finished. */
    const struct packed_weight *weight;
    const struct method *method; /* the one for every group's type of A */
    const struct row_group *groups;
    size_t group_count;
    struct routing *const *routings; /* one for each group, if the weight is a stack; else NULL */

    bool has_company; /* the caller may set it: jobs that it was not started with will run too */
    int64_t ns;       /* for the tuner: the caller may set it, if job_wants_timing */

    struct workspace *workspace;
    struct choice choice; /* unless there are no rows */
    struct job *twin;     /* NULL, or one beside it that packs the same A in the same way */
    int64_t block_ns;     /* the estimate for its largest block, uncut */
    int64_t cuts;         /* compute tasks to a block; a power of two */
    int64_t next, end;    /* of the tasks that write C, those not yet taken */

    /* The rest is for the rows that `next` is among, and starts again if they are evicted. */
    bool has_phase;
    enum task_kind phase;
    int64_t prepared; /* the tasks taken, of a phase that does not write C */
    int64_t running;  /* taken, and not yet settled */
    int64_t packed_index;
    struct packed_a a;
    struct lease lease; /* for packed A, and then the parts */
    char *parts;

    struct routed_state routed;
    _Atomic int64_t picked[PLACEMENT_MAX_NODES]; /* of this phase's tasks on each home */
};

struct task {
    const struct job *job;
    enum task_kind kind;
    int64_t index;
};

/* Consecutive tasks of one phase. */
struct task_range {
    struct job *job;
    enum task_kind kind;
    int64_t first, count;
};

/* For engine_start and engine_finish. Only a job that is to run `alone` may be timed, or split. */
void job_start(struct job *job, struct workspace *workspace, struct tuner *tuner, bool alone);
void job_finish(struct job *job, struct tuner *tuner);

/* For two that have just started, and will be finished together. If both have the same A, the first
 * then uses what the second has packed, whenever that is there. Returns whether it will. */
bool job_follow(struct job *job, struct job *earlier);

/* Hands out up to `most` tasks that can run now. There are none if the job is done, if it waits for
 * tasks that are running, or if the workspace has no room for it (see engine_evict). */
struct task_range job_take(struct job *job, int64_t most);

/* Says that the first `ran` of these tasks have run, and the caller has synchronised with their
 * threads. Any others are given back, which only the range taken last can do. */
void job_settle(struct task_range range, int64_t ran);

/* The model's estimate for the longest task that multiplies; 0 if none is left. */
int64_t job_compute_ns(const struct job *job);

/* The model's estimates for one core: of all of a job that has just started, and of its arithmetic.
 */
int64_t job_work_ns(const struct job *job);
int64_t job_arithmetic_ns(const struct job *job);

/* Whether each of its compute tasks reads a part of the weight that no other does, in order. */
bool job_is_flat(const struct job *job);

/* Before any task is taken, gives a flat job about `wanted` blocks, as a multiple of `unit` if it
 * has the panels. With `only_more`, none are joined. */
void job_divide(struct job *job, int64_t wanted, int64_t unit, bool only_more);

/* Cuts the remaining compute tasks down to about this long, or to one panel, so that the job is
 * quicker to pause. No task may be running. No bit changes. */
void job_shorten_tasks(struct job *job, int64_t ns);

/* Takes a task as a placeholder, and returns one of its phase that reads this home's part of the
 * weight, or if none is left another's. Any thread may call, once for each task that it runs. A
 * job's tasks must all be exchanged, or none. */
struct task job_pick_near(struct job *job, struct task placeholder, int home);

/* `thread` is below the engine's count, and differs between calls that overlap in time. */
void task_run(struct task task, int thread);

/* The model's estimate, on one core, for a task that has been taken. */
int64_t task_ns(struct task task);

static inline bool job_is_done(const struct job *job)
{
    return job->next == job->end && job->running == 0;
}

/* Whether the tuner would learn from its time, if it now ran to its end with nothing beside it. */
static inline bool job_wants_timing(const struct job *job)
{
    return job->choice.is_timed && job->next == 0 && !job->has_phase && job->cuts == 1;
}

/* Such tasks are never repeated. The others only prepare for them, and are if evicted. */
static inline bool task_writes_c(enum task_kind kind)
{
    return kind == TASK_COMPUTE || kind == TASK_REDUCE;
}

/* Whether other jobs may run among these tasks, or after them. If one paused at other times, and
 * was always evicted, it would never end. */
static inline bool task_range_can_pause(struct task_range range)
{
    return range.kind == TASK_WAVE ? !range.job->routed.is_hurried : task_writes_c(range.kind);
}

static inline struct task task_in(struct task_range range, int64_t offset)
{
    return (struct task){range.job, range.kind, range.first + offset};
}

#endif
