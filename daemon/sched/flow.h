/* What the policy knows of users, their connections and the weights that those use. policy.c and
 * convoy.c decide from it. Like them, it is for the holder of the schedule's lock. */
#ifndef SCHED_FLOW_H
#define SCHED_FLOW_H

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* The longest that anything waits for a client that is expected back. */
#define FLOW_MAX_WAIT_NS (2 * NS_PER_MS)

/* The body may remove the element at hand. */
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define EACH(type, name, list, field)                                                              \
    for (struct type *name = TAILQ_FIRST(list), *following;                                        \
         name && (following = TAILQ_NEXT(name, field), true); name = following)
// NOLINTEND(bugprone-macro-parentheses)

TAILQ_HEAD(flow_list, flow);

enum flow_state {
    FLOW_IDLE,
    FLOW_PARKED,  /* it has an op, and waits for its convoy */
    FLOW_READY,   /* it has an op, and waits for workers */
    FLOW_RUNNING, /* its op is in a pass */
    FLOW_AWAY     /* just served, and likely to be back soon */
};

/* One connection's ops, taken one at a time. It starts as zeroes but for `user`. */
struct flow {
    struct user *user;
    enum flow_state state;
    TAILQ_ENTRY(flow) in_line;   /* its user's if it is ready, or its convoy's if it is parked */
    TAILQ_ENTRY(flow) in_active; /* unless it is idle */
    int64_t since_ns;            /* of its latest request or result */

    double share;              /* of its user's time */
    int64_t vtime_ns;          /* comparable only with those of its user's other flows */
    int64_t op_ns, last_op_ns; /* how long the current op has run, and the last one did */
    int64_t return_ns;         /* from a result to the next request, of late */
    int last_width;            /* the workers that its last op had */

    uint64_t weight, last_weight; /* 0 if it would gain nothing from merging */
    int64_t ops;                  /* completed */
    uint64_t last_pass;           /* that completed one */
    int companions;               /* of that pass's flows, those that wait for one another */
    struct convoy *convoy;        /* NULL unless it is parked or away, and has companions */
    struct flow *predecessor;     /* the last flow to take the same two weights in a row, or NULL */
    int64_t predecessor_ops;      /* what predecessor->ops was, where this flow is now */
    int steps_on_route;           /* ops in a row that had a predecessor */
};

/* It starts as zeroes but for `share`. */
struct user {
    double share; /* of the pool's time */
    int64_t vtime_ns;
    int64_t flow_vtime_ns;     /* the least that one of its flows can start from */
    _Atomic int64_t waking_ns; /* of workers' time, not yet charged; any thread may add */

    struct flow_list ready; /* by rising vtime */
    double flow_shares;     /* of the active flows */
    int active_flows;       /* not idle */
    int open_passes;        /* that its flows have started */
    int busy_flows;         /* parked, ready or running */
    TAILQ_ENTRY(user) link; /* while it has an active flow */

    /* Its flow with the shortest slice of late, for whose sake other flows' tasks are short. */
    struct {
        const struct flow *flow;
        int64_t slice_ns, until_ns;
    } quickest;

    struct flow *awaited;    /* of those lately served, the one most worth waiting for; or NULL */
    int64_t blocking_ns;     /* how long its latest tasks held their workers */
    int64_t woke_ns;         /* of that, for waking its clients */
    int64_t narrow_until_ns; /* see policy_is_narrowed */

    /* Of the pass at hand. */
    int pass_flows;
    double pass_size, pass_limit; /* what it has added, and may */
    bool is_rationed;             /* ops were left out for other users' sake */
};

struct flows {
    struct flow_list active;
    TAILQ_HEAD(, user) users; /* with an active flow */
    int active_count, ready_count;
};

void flows_init(struct flows *flows);

/* Every change of state comes through here, which keeps the counts and these lists true. */
void flow_set_state(struct flows *flows, struct flow *flow, enum flow_state state);

static inline bool flows_have_several_users(const struct flows *flows)
{
    return TAILQ_FIRST(&flows->users) && TAILQ_NEXT(TAILQ_FIRST(&flows->users), link);
}

/* Moves a running mean one part in `memory` of the way to a sample. */
static inline void average(int64_t *mean, int64_t sample, int64_t memory)
{
    *mean += (sample - *mean) / memory;
}

#endif
