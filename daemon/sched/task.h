/* What the dispatcher is given to do, and the queues that hold it. */
#ifndef SCHED_TASK_H
#define SCHED_TASK_H

#include "daemon/sched/policy.h"
#include "daemon/tenant/batch.h"

enum task_kind {
    TASK_OPS,
    TASK_FUNCTION, /* anything else that needs the pool, such as packing */
    TASK_DRAIN,    /* stops the reading of its queue's ring, and comes back after all before it */
    TASK_CLOSE     /* a queue's last; when it comes back, the dispatcher has let go of the queue */
};

/* The submitter owns a task, but between submission and collection may only set `cancelled`. */
struct task {
    enum task_kind kind;
    struct batch batch; /* for a function: none, or the weight that it reads */
    void (*function)(struct task *task, struct pool *pool);
    void (*on_return)(struct task *task); /* for the loop to call when it has collected the task */
    atomic_bool cancelled;                /* leave the rest undone */

    struct task_queue *queue;
    bool came_by_ring;
    int64_t waiting_since_ns; /* 0 from its first run */
    size_t done, taken;       /* ops; those taken come next, and are in `pass` */
    struct pass *pass;
    TAILQ_ENTRY(task) link;
};

TAILQ_HEAD(task_list, task);

/* One connection's tasks. It starts as zeroes but for `account`, and must last until its TASK_CLOSE
 * comes back. Its tasks lead runs in order, but a later one may be merged into any pass. */
struct task_queue {
    struct account *account; /* its user's; NULL for the daemon's own work */
    atomic_int priority;

    /* The dispatcher's. */
    struct usage usage; /* which the loop may read */
    struct flow flow;
    struct task_list tasks;
    struct port *port; /* NULL without a ring */
};

static inline struct task_queue *queue_of(struct flow *flow)
{
    return (struct task_queue *)((char *)flow - offsetof(struct task_queue, flow));
}

#endif
