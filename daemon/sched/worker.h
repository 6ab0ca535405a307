/* What a worker does next. Every worker is like every other: it runs the tasks of the pass that it
 * has an order for, and visits the schedule when it has ended a round or has heard something.
 *
 * Of the idle workers, one at a time is the *listener*, which looks for requests all the time. The
 * others, idle or between two tasks, only make sure now and then that somebody has looked.
 *
 * All that takes time, or touches a client, is left to a *host*. That is the dispatcher, or else
 * the simulator, in which these same steps take virtual time. */
#ifndef SCHED_WORKER_H
#define SCHED_WORKER_H

#include "daemon/sched/dealing.h"

struct worker;

struct host {
    int64_t (*now_ns)(struct worker *worker);
    void (*run)(struct worker *worker, struct pass *pass, int64_t task);
    bool (*help)(struct worker *worker); /* with one item of the pool's loop, if any is left */
    void (*prefetch)(struct worker *worker, struct byte_range range);
    void (*wake)(struct worker *worker, int sleeper);

    /* Returns whether there is anything for `admit`. */
    bool (*peek)(struct worker *worker);

    /* Makes one of the system calls that `admit` and `answer` have put off, if there is any. */
    bool (*run_deferred)(struct worker *worker);

    /* The schedule's lock. With it, they add to the queues, and take away what is finished. */
    bool (*try_lock)(struct worker *worker);
    bool (*admit)(struct worker *worker);
    void (*answer)(struct worker *worker);
    void (*unlock)(struct worker *worker);
};

/* All that the workers share. It starts as zeroes. */
struct team { // NOLINT(clang-analyzer-optin.performance.Padding)
    const struct host *host;
    atomic_int listener;
    alignas(CACHE_LINE_BYTES) _Atomic int64_t peeked_ns;
    struct schedule schedule;
};

/* One thread's own. */
struct worker {
    struct team *team;
    int number, home;

    int64_t now_ns;  /* at the start of its latest step */
    uint32_t orders; /* seen so far */
    struct order order;
    int lane;                  /* where it last found a task */
    int64_t unreported;        /* tasks */
    int64_t began_ns, busy_ns; /* of its task, or 0; and what the pass has not yet been told of */
    int64_t waiting_since_ns;  /* for A to be packed; or 0 */
    bool has_reported; /* in its last step, too quickly to be worth reading the clock again */
    bool has_posted;   /* the end of a round, which the schedule may not have seen */
    int64_t poll_ns;   /* when it next checks on the listener */
    int64_t sent_ns;   /* about when what it has heard was sent; or 0 */
    struct lookahead_cursor cursor;
};

enum step {
    STEP_TASK,
    STEP_REPORT, /* of its tasks, to their round */
    STEP_LEAVE,  /* its crew */
    STEP_VISIT,  /* to the schedule, which had something to do */
    STEP_DEFERRED,

    /* After these, the worker may let others have its core. */
    STEP_PREFETCH,
    STEP_WAIT, /* for another worker, which should not be long */
    STEP_IDLE
};

/* Borrows the host and the engine. Clear the schedule even if this fails, for lack of memory. */
bool team_init(struct team *team, const struct host *host, struct engine *engine);

/* `number` is below the engine's count of threads. One that never starts is never given orders. */
void worker_start(struct worker *worker, struct team *team, int number);

enum step worker_step(struct worker *worker);

static inline bool worker_is_listener(const struct worker *worker)
{
    return atomic_load_explicit(&worker->team->listener, memory_order_relaxed) == worker->number;
}

void worker_stop_listening(const struct worker *worker);
bool worker_has_new_order(const struct worker *worker);

/* For an idle worker other than the listener. Unless it returns false, the worker must sleep until
 * the host wakes it. */
static inline bool worker_fall_asleep(const struct worker *worker)
{
    return seats_fall_asleep(&worker->team->schedule.seats, worker->number, worker->orders);
}

/* Says that another thread has had its core for so long. */
void worker_note_absence(const struct worker *worker, int64_t ns);

#endif
