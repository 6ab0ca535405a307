/* Decides whose op runs next, when the pool lingers, and when a long op pauses. It is pure: it is
 * told the time, and knows a weight only as a number.
 *
 * It is weighted fair queueing on two levels. A user's virtual time (vtime) advances by the pool's
 * time spent on it, over its share, and the user with the least is due. The same is then done with
 * that user's flows, whose shares come from their priorities. Nothing about a flow is ever compared
 * with another user's. convoy.h has the exceptions to this order, pause.h the rules for preemption,
 * and flow.h the state.
 *
 * A *run* is the pool's work between two decisions. To *linger* is to leave the pool idle while an
 * op waits, because a better one is about to arrive. */
#ifndef SCHED_POLICY_H
#define SCHED_POLICY_H

#include "daemon/sched/pause.h"

/* The most of the pool's time that a user can save up, or owe from earlier runs, unless one run
 * went longer without a chance to pause. */
#define POLICY_MAX_CREDIT_NS INT64_C(10000000)

#define POLICY_MAX_PRIORITY 100

struct decision {
    struct flow *lead; /* to run next; or NULL */
    bool linger;       /* ask again in a moment */
};

/* Starts from zeroes. */
void policy_init(struct policy *policy);

/* An idle or expected flow has an op. A priority of p > 0 has 1 + p shares; -p has 1 / (1 + p). */
void policy_request(struct policy *policy, struct flow *flow, uint64_t weight, int priority,
                    int64_t now_ns);

/* Makes a flow idle, unless it is running. Forgetting also drops every pointer to it, and must
 * come before it is freed. */
void policy_withdraw(struct policy *policy, struct flow *flow);
void policy_forget(struct policy *policy, struct flow *flow);

/* The clients that a merged pass wakes may take the pool's cores during the next runs, which can be
 * another user's. So for a while after one, the policy asks to be told the dispatcher's CPU time
 * before each decision, and charges the time off the CPU to the user whose clients were woken. */
static inline bool policy_needs_cpu_time(const struct policy *policy)
{
    return policy->wake_ns > 0;
}

void policy_note_cpu_time(struct policy *policy, int64_t cpu_ns, int64_t now_ns);

struct decision policy_decide(struct policy *policy, int64_t now_ns);

/* A run begins at a decision. The lead joins it, and then any waiting flows merged with it. Unless
 * it `completed` their ops, they are waiting again at its end. */
void policy_join_run(struct policy *policy, struct flow *flow);
bool policy_should_pause(struct policy *policy, int64_t now_ns);
void policy_end_run(struct policy *policy, bool completed, int64_t now_ns);

/* Whether a flow may take one of a limited number of places in a pass. If not, it is so far ahead
 * of its user's other flows that they must have that user's time. */
bool policy_has_claim(const struct flow *flow);

#endif
