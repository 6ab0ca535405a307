/* What the workers are given to do, and the queues that hold it. */
#ifndef SCHED_SUBMISSION_H
#define SCHED_SUBMISSION_H

#include "daemon/sched/policy.h"
#include "daemon/tenant/batch.h"

enum submission_kind {
    SUBMISSION_OPS,
    SUBMISSION_FUNCTION, /* anything else that needs the pool, such as packing */
    SUBMISSION_DRAIN,    /* stops the reading of its queue's ring; returns after all before it */
    SUBMISSION_CLOSE     /* a queue's last; once it returns, the dispatcher has let go of it */
};

/* The submitter owns it, but until it has collected it again may only set `cancelled`. */
struct submission {
    enum submission_kind kind;
    struct batch batch; /* for a function: none, or the weight that it reads */
    void (*function)(struct submission *submission, struct pool *pool);
    void (*on_return)(struct submission *submission); /* for the loop, on collecting it */
    atomic_bool cancelled;                            /* leave the rest undone */

    struct submission_queue *queue;
    bool came_by_ring;
    int64_t waiting_since_ns; /* 0 from its first run */
    size_t done, taken;       /* ops; those taken come next, and are in `pass` */
    struct pass *pass;
    TAILQ_ENTRY(submission) link;
    struct submission_list *bucket; /* where passes can find it by its next weight; or NULL */
    TAILQ_ENTRY(submission) in_bucket;
};

TAILQ_HEAD(submission_list, submission);

/* One connection's submissions. It starts as zeroes but for `account`, and must last until its
 * SUBMISSION_CLOSE comes back. Its submissions lead runs in order, but a later one may be merged
 * into any pass. */
struct submission_queue {
    struct account *account; /* its user's; NULL for the daemon's own work */
    atomic_int priority;

    /* The dispatcher's. */
    struct usage usage; /* which the loop may read */
    struct flow flow;
    struct submission_list submissions;
    struct port *port;                     /* NULL without a ring */
    TAILQ_ENTRY(submission_queue) in_line; /* while its function waits for another's to end */
    bool is_in_line;
    uint64_t gathering; /* the latest that it added to */
    double gathered;    /* and how much */
};

static inline struct submission_queue *queue_of(struct flow *flow)
{
    return (struct submission_queue *)((char *)flow - offsetof(struct submission_queue, flow));
}

#endif
