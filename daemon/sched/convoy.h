/* The policy's rules for convoys. Flows that cycle through the same weights get far more done in
 * step, one pass serving them all. Two rules bring that about, and each has a bound:
 *
 *   - A flow waits for those that last used the same weight as it did, and are expected back.
 *   - The flow that follows another most closely runs out of order, while the others are held. */
#ifndef SCHED_CONVOY_H
#define SCHED_CONVOY_H

#include "daemon/sched/flow.h"

/* A flow is expected for as long as its last op took, up to POLICY_MAX_LINGER_NS. Each companion
 * that returns renews that, up to CONVOY_PATIENCE times in all. Likewise, a flow is held for at
 * most CONVOY_PATIENCE times its last op. */
#define CONVOY_PATIENCE 5

/* A user is held for other users' followers for at most this long, and after that for one part in
 * CONVOY_DEBT_RATIO of the time that it runs. */
#define CONVOY_MAX_DEBT_NS INT64_C(2000000000)
#define CONVOY_DEBT_RATIO 16

/* Users with parts this unequal, in flows or in rows, do not merge freely: the smaller would wait
 * longer for their one pass than for its share of separate ones. Up to CONVOY_FREE_ROWS rows take
 * little longer than reading the weight does. */
#define CONVOY_MAX_RATIO 2
#define CONVOY_FREE_ROWS 8

int64_t convoy_expected_until(struct policy *policy, const struct flow *flow);

/* A flow has a new op, or has completed one. */
void convoy_find_predecessor(struct policy *policy, struct flow *flow);
void convoy_record_op(struct policy *policy, struct flow *flow);

void convoy_forget(struct policy *policy, const struct flow *flow);

bool convoy_awaits_companions(struct policy *policy, const struct flow *flow);

/* Returns the flow to run in place of the one that is due, or NULL. */
struct flow *convoy_choose_follower(struct policy *policy, const struct flow *due, int64_t now_ns);

/* Whether a flow is being held for policy->follower. */
bool convoy_holds(const struct policy *policy, const struct flow *flow);

/* Accounts for a run that a user had, or was held for. */
void convoy_charge(const struct policy *policy, struct user *user, int64_t run_ns);

/* Learns policy->spare_rows from a pass that ran in one go, while several users were active. */
void convoy_review_spare_rows(struct policy *policy, bool is_rationed, int64_t pass_ns);

#endif
