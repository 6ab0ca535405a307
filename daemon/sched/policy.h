/* Decides whose op gets workers next. It is told the time, and knows a weight only as a number.
 *
 * It is fair queueing on two levels. A user's virtual time (vtime) advances by the pool's time
 * spent on it, over its share, and the user with the least is due. The same is then done with that
 * user's flows, whose shares come from their priorities. A second of the *pool's time* is a second
 * of every worker's. convoy.h has the exceptions to this order. */
#ifndef SCHED_POLICY_H
#define SCHED_POLICY_H

#include "daemon/sched/convoy.h"

#define POLICY_MAX_PRIORITY 100

/* The most of the pool's time that a user can save up. */
#define POLICY_MAX_CREDIT_NS (10 * NS_PER_MS)

/* A long op gives way to a flow that is due after a *slice*: about as long as that flow's ops take.
 */
#define POLICY_MIN_SLICE_NS INT64_C(200000)
#define POLICY_MAX_SLICE_NS (50 * NS_PER_MS)

struct policy {
    int threads;
    struct flows flows;
    int64_t vtime_ns; /* the least that a user can start from, but for its credit */
    int64_t surveyed_ns;

    /* Workers are being kept free for this user, or NULL. */
    struct {
        struct user *user;
        int workers;
        int64_t since_ns;
    } reservation;

    struct convoys convoys;
};

struct request_times {
    int64_t now_ns;
    int64_t sent_ns; /* the best guess, since nobody may have been listening */
};

/* Starts from zeroes. */
void policy_init(struct policy *policy, int threads);

/* A flow that is idle or away has an op. A priority of p > 0 has 1 + p shares; -p has 1 / (1 + p).
 */
void policy_request(struct policy *policy, struct flow *flow, uint64_t weight, int priority,
                    struct request_times times);

/* Makes a flow idle. Forgetting also drops every pointer to it, and must come before it is freed.
 */
void policy_withdraw(struct policy *policy, struct flow *flow);
void policy_forget(struct policy *policy, struct flow *flow);

/* The ready flow to start next, or NULL. */
struct flow *policy_due(struct policy *policy, int64_t now_ns);

/* Whether `a` has had less of its share than `b`. */
bool policy_precedes(const struct flow *a, const struct flow *b);

/* Whether a flow should have the workers of a pass that `lead` is in, and that has had some without
 * a break for `run_ns`; or with -1, that has none. */
bool policy_is_owed(const struct flow *flow, const struct flow *lead, int64_t run_ns);

/* How many free workers `next` must leave for a flow that is about to come back. NULL, for when
 * nothing wants them, ends any such wait. */
int policy_reserve(struct policy *policy, const struct flow *next, int64_t now_ns);

/* How many other passes, open or ready, have as good a claim to the workers as this flow's. */
int policy_rivals(const struct policy *policy, const struct flow *flow, int other_passes);

/* How short the tasks of a flow's pass should be, so that others do not wait long; or 0. */
int64_t policy_task_ns(const struct policy *policy, const struct flow *flow, int64_t now_ns);

/* Says how long they turn out to be. A user whose shortest tasks hold up another is *narrowed* for
 * a while: its passes merge few rows. */
void policy_note_tasks(struct policy *policy, const struct flow *flow, int64_t ns, int64_t now_ns);

static inline bool policy_is_narrowed(const struct user *user, int64_t now_ns)
{
    return now_ns < user->narrow_until_ns;
}

/* Whether a flow may take one of a limited number of places in a pass. If not, it is so far ahead
 * of its user's other flows that they must have that user's time. */
bool policy_has_claim(const struct flow *flow);

/* A flow's op has joined a pass. */
void policy_start(struct policy *policy, struct flow *flow);

/* The flows of a pass pay for so much of their workers' time, which took `ns` to go by. */
void policy_charge(struct policy *policy, struct flow *const *flows, size_t count, int64_t busy_ns,
                   int64_t ns);

/* Their ops are done, by a pass of this number and so many workers. */
void policy_complete(struct policy *policy, struct flow *const *flows, size_t count, uint64_t pass,
                     int width, int64_t now_ns);

/* A survey looks at every active flow, so they are further apart the more of those there are.
 * `taken_ns` is the workers' time, since the last one, that went to clients on the same cores and
 * to work that cannot merge. */
bool policy_needs_survey(const struct policy *policy, int64_t now_ns);
void policy_survey(struct policy *policy, int64_t taken_ns, int64_t now_ns);

#endif
