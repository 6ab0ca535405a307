/* Flows that cycle through the same weights get more done in step, one pass serving them all, but
 * only while the pool is what holds them back. So the number of *convoys* is chosen from measured
 * times, and two rules bring it about:
 *
 *   - The flows that shared a pass wait for one another, up to the size that a convoy should have.
 *   - While there are too many convoys, one *chases* the next ahead of it. The chaser runs out of
 *     order, and its target is held. */
#ifndef SCHED_CONVOY_H
#define SCHED_CONVOY_H

#include "daemon/sched/flow.h"

enum {
    CONVOY_STOPS = 4096, /* weights that share a slot only spoil each other's hints */
    CONVOY_MOST = 256,   /* that can be waited for at once */

    /* Each flow that comes back renews its convoy's wait, up to so many times over. A target is
     * held for so many of its own cycles. */
    CONVOY_PATIENCE = 5,

    /* Users with parts this unequal, in flows or in rows, do not merge freely: the smaller would
     * wait longer for their one pass than for its share of separate ones. Up to CONVOY_FREE_ROWS
     * rows take little longer than reading the weight does. */
    CONVOY_MAX_RATIO = 2,
    CONVOY_FREE_ROWS = 8,

    /* Chases that involve several users may last for CONVOY_MAX_DEBT_NS, and after that for one
     * part in this many of the time. */
    CONVOY_DEBT_RATIO = 16
};

#define CONVOY_MAX_DEBT_NS (2 * NS_PER_SECOND)

/* The flows of one pass, until they have all come back. */
struct convoy {
    uint64_t pass;
    struct flow_list parked;
    int parked_count, away_count;
    int quorum; /* so many go on without the rest */
    int64_t patience_ns, hold_ns;
    int64_t parked_ns, returned_ns; /* when the first of those parked came, and the last */
    TAILQ_ENTRY(convoy) link;       /* among the waiting if any is parked, or the spare */
};

/* The latest op on a weight. */
struct stop {
    uint64_t weight, weight_before;
    struct flow *flow;
    int64_t flow_ops;
    int64_t return_ns; /* of the latest flow to come back from it */
};

/* Running means, over the ops that gain from merging. The first two are of the whole pool's time.
 */
struct convoy_load {
    int64_t read_ns;         /* of a pass, without its arithmetic */
    int64_t op_ns;           /* the arithmetic of one op */
    int64_t return_ns;       /* from a result to the next request */
    int64_t spread_ns;       /* between two flows' such times, after the same weight */
    int64_t passes, returns; /* sampled so far */
    int64_t taken_ns;        /* of the pool's time, by clients on its cores and by other work */
    int64_t left_ns;         /* by these ops; both are sums that fade */
};

/* A pass of such ops. */
struct convoy_sample {
    size_t ops;
    int64_t pool_ns;       /* that it took */
    int64_t arithmetic_ns; /* of that, by the planner's estimate */
    int64_t ahead_ns;      /* for which its weights had been read ahead */
};

struct chase {
    struct flow *chaser, *target; /* both NULL if there is none */
    int64_t gap;                  /* in ops */
    int64_t ops_left;             /* of the chaser's, before it gives up */
};

struct convoys {
    int fixed_count; /* 0 but in experiments: the number of convoys, whatever the load */
    struct flows *flows;

    struct convoy_load load;
    int wanted; /* convoys */
    int most;   /* flows in one */
    struct chase chase;
    int64_t debt_ns;

    int64_t deadline_ns; /* no wait ends before this */
    TAILQ_HEAD(, convoy) waiting, spare;
    struct convoy all[CONVOY_MOST];
    struct stop stops[CONVOY_STOPS];
};

/* Starts from zeroes. */
void convoys_init(struct convoys *convoys, struct flows *flows);

/* A flow has a new op, `return_ns` after its last result. It is then parked or ready. */
void convoy_arrive(struct convoys *convoys, struct flow *flow, int64_t return_ns, int64_t now_ns);

/* A flow is about to run, or to be idle. Forgetting drops every pointer to an idle one. */
void convoy_leave(struct convoys *convoys, struct flow *flow);
void convoy_forget(struct convoys *convoys, const struct flow *flow);

/* These flows' ops were completed by one pass, and they are now away. */
void convoy_form(struct convoys *convoys, struct flow *const *flows, size_t count, uint64_t pass);

void convoy_measure(struct convoys *convoys, struct convoy_sample sample);

/* Makes ready the flows that have waited for long enough. */
void convoy_expire(struct convoys *convoys, int64_t now_ns);

/* Decides how many convoys there should be, and who chases whom. It looks at every active flow.
 * Clients and other work have had `taken_ns` of the pool's time, in `elapsed_ns`. */
void convoy_survey(struct convoys *convoys, int64_t taken_ns, int64_t elapsed_ns);

/* The flow to run when this one is due: itself, or the chaser. */
struct flow *convoy_choose(const struct convoys *convoys, struct flow *due);

/* How many more ops a pass can take on at next to no cost. */
int64_t convoy_spare_ops(const struct convoys *convoys);

#endif
