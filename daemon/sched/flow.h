/* The policy's state: users, their flows, and what was last done with each weight. Only policy.c,
 * convoy.c and pause.c change it, except where a field says otherwise. */
#ifndef SCHED_FLOW_H
#define SCHED_FLOW_H

#include "daemon/platform/arithmetic.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

enum {
    POLICY_WEIGHT_SLOTS = 8192, /* weights that share a slot only spoil each other's hints */
    BACKOFF_MAX_OPS = 64
};

#define POLICY_MAX_LINGER_NS INT64_C(2000000)

/* After the pool has lingered in vain, it skips the next chances to, twice as many each time. */
struct backoff {
    int length, left;
};

/* Asks for passes that can pause every `ns`, or with 0 for nothing. */
struct task_limit {
    int64_t ns;
    int64_t needed_ns; /* when a pass last kept someone waiting */
};

enum flow_state {
    FLOW_IDLE,
    FLOW_WAITING,
    FLOW_RUNNING,
    FLOW_EXPECTED /* just served, and likely to be back soon */
};

/* One connection's ops, taken one at a time. It starts as zeroes but for `user`. */
struct flow {
    struct user *user;
    enum flow_state state;
    TAILQ_ENTRY(flow) link; /* unless idle */
    int64_t since_ns;       /* in this state, or held */

    double share;                 /* of its user's time */
    int64_t vtime_ns;             /* comparable only with those of its user's other flows */
    int64_t op_ns, last_op_ns;    /* run time of the current op so far, and of the last one */
    struct task_limit task_limit; /* for the sake of its user's other flows */

    uint64_t weight, last_weight; /* 0 if it would gain nothing from merging */
    int64_t last_pass;            /* last_weight's count of passes, after its op */
    int64_t ops;                  /* completed */
    struct flow *predecessor;     /* the last flow to take the same two weights in a row, or NULL */
    int64_t predecessor_ops;      /* what predecessor->ops was, where this flow is now */
    bool is_on_route;             /* it follows a flow, or is followed */
    bool is_held;                 /* passed over for a follower, since since_ns */
    struct backoff backoff;
};

/* It starts as zeroes but for `share`. */
struct user {
    double share; /* of the pool's time */
    int64_t vtime_ns;
    bool is_active;         /* a flow is not idle, or was not a moment ago */
    TAILQ_ENTRY(user) link; /* while active */
    int active_flows;       /* not idle */
    int busy_flows;         /* waiting or running */
    int64_t busy_since_ns, served_ns;
    uint64_t served_decision; /* which led to its last run */

    /* Sharing its time among its flows. */
    int64_t flow_vtime_ns; /* where all of theirs would be, if time could be shared exactly */
    struct flow *paused;   /* to go on with, having paused only for another user; or NULL */
    int64_t paused_run_ns; /* how long that one has run since its user chose it */

    /* What it costs other users, and they it. */
    int64_t blocking_ns; /* how long its last run went before it had a chance to pause */
    struct task_limit task_limit;
    int64_t narrow_until_ns; /* see pause_is_narrowed */
    int64_t held_debt_ns;    /* time held for other users' followers, not yet worked off */
    int64_t lingered_ns;     /* when the pool last lingered for it */
    struct backoff backoff;

    /* Of the latest decision, and the run that followed. */
    struct flow *due; /* NULL if none is ready */
    double flow_shares;
    int64_t least_vtime_ns, least_waiting_vtime_ns; /* of its flows */
    int running_flows, paying_flows;
    double pass_size, pass_limit; /* pass.c sets these: what it has added to the pass, and may */
    bool is_rationed;             /* and this: ops were left out for other users' sake */
};

struct weight_history {
    /* The latest op on the weight. */
    uint64_t weight, weight_before;
    struct flow *flow;
    int64_t flow_ops;
    uint64_t decision; /* which led to its pass */
    int64_t passes;    /* so far */

    /* Of the flows whose last weight this is: */
    int expected;
    struct user *largest; /* of the expected ones' users, that with the most flows */
    int64_t returned_ns;  /* when the latest came back */
    uint64_t followed;    /* the last decision at which a flow was following them */

    int64_t fastest_ns; /* of its recent passes, while several users were active */
};

struct policy {
    TAILQ_HEAD(, flow) flows; /* those not idle, in the order of their requests */
    TAILQ_HEAD(, user) users; /* those active */
    int64_t vtime_ns;         /* where all the users' would be, if time could be shared exactly */

    /* Of the latest decision. */
    uint64_t decisions;
    int64_t decided_ns;
    double user_shares;
    int64_t credit_ns;     /* the most of the pool's time that a user can be owed on waking */
    struct flow *follower; /* which was chosen out of order; or NULL */

    /* Of the run under way. */
    struct flow *lead; /* NULL if there is none */
    int running_users;
    int64_t polled_ns; /* the latest chance to pause, or to start something else */
    int polls;         /* such chances since the decision, counting the end of the run */

    struct user *debtor; /* pays for the time from polled_ns to the next decision; or NULL */
    int64_t lingered_ns; /* when the pool last lingered */

    /* See policy_note_cpu_time. */
    struct user *waker;
    int64_t woken_ns;
    int64_t wake_ns;         /* the most that it can still be charged */
    int64_t off_cpu_ns;      /* the clock less the CPU time... */
    uint64_t noted_decision; /* ...before this decision */

    double spare_rows; /* that a pass has lately taken on at little cost */
    struct weight_history weights[POLICY_WEIGHT_SLOTS];
};

/* The body may remove the element at hand. */
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define EACH(type, name, list)                                                                     \
    for (struct type *name = TAILQ_FIRST(list), *following;                                        \
         name && (following = TAILQ_NEXT(name, link), true); name = following)
// NOLINTEND(bugprone-macro-parentheses)

/* Most divisors are 1, and a division is slow. */
static inline int64_t over(int64_t ns, double divisor)
{
    return divisor == 1 ? ns : (int64_t)((double)ns / divisor);
}

static inline int64_t least_positive(int64_t a, int64_t b)
{
    return a > 0 && b > 0 ? smaller(a, b) : larger(a, b);
}

/* A user's part of the run under way, as it would be charged if the run ended now. */
static inline int64_t running_ns(const struct policy *policy, const struct user *user,
                                 int64_t now_ns)
{
    return user->running_flows > 0 ? (now_ns - policy->decided_ns) / policy->running_users : 0;
}

static inline struct weight_history *history_of(struct policy *policy, uint64_t weight)
{
    return &policy->weights[weight % POLICY_WEIGHT_SLOTS];
}

static inline bool has_several_users(const struct policy *policy)
{
    return TAILQ_FIRST(&policy->users) && TAILQ_NEXT(TAILQ_FIRST(&policy->users), link);
}

static inline void backoff_miss(struct backoff *backoff)
{
    backoff->left = backoff->length;
    backoff->length = (int)smaller(2 * backoff->length + 1, BACKOFF_MAX_OPS);
}

static inline void backoff_hit(struct backoff *backoff)
{
    backoff->length /= 2;
}

#endif
