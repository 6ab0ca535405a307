/* What the dispatcher is given to do, and the queues that hold it. */
#ifndef SCHED_TASK_H
#define SCHED_TASK_H

#include "daemon/sched/policy.h"
#include "daemon/tenant/batch.h"

enum task_kind {
    TASK_OPS,
    TASK_CHORE,     /* anything else that takes time */
    TASK_LAST_CALL, /* stops the reading of its lane's ring, and comes back after all before it */
    TASK_FAREWELL   /* a lane's last; when it comes back, the dispatcher has let go of the lane */
};

/* The submitter owns a task, but between submission and collection may only set `cancelled`. */
struct task {
    enum task_kind kind;
    struct batch batch; /* for a chore: none, or the weight that it reads */
    void (*chore)(struct task *task, struct pool *pool);
    void (*on_return)(struct task *task); /* for the loop to call when it has collected the task */
    atomic_bool cancelled;                /* leave the rest undone */

    struct lane *lane;
    bool came_by_ring;
    int64_t waiting_since_ns; /* 0 from its first turn */
    size_t done, taken;       /* ops; those taken come next, and are in `pass` */
    struct pass *pass;
    TAILQ_ENTRY(task) link;
};

TAILQ_HEAD(task_queue, task);

/* One connection's tasks. It starts as zeroes but for `account`, and must last until its TASK_CLOSE
 * comes back. Its tasks lead runs in order, but a later one may be merged into any pass. */
struct lane {
    struct account *account; /* its user's; NULL for the daemon's own work */
    atomic_int priority;

    /* The dispatcher's. */
    struct usage usage; /* which the loop may read */
    struct flow flow;
    struct task_queue tasks;
    struct port *port; /* NULL without a ring */
};

static inline struct lane *lane_of(struct flow *flow)
{
    return (struct lane *)((char *)flow - offsetof(struct lane, flow));
}

#endif
