/* Finds which flow follows which, from the latest op on each weight, and closes the gaps. */
#include "daemon/sched/convoy.h"

#include <math.h>

/* A pass may take spare rows until it is this much slower than the fastest on its weight. */
#define SPARE_ROWS_SLOWDOWN 1.1
#define SPARE_ROWS_STEP 0.125

/* Whether `b` would lose by joining `a` in one convoy. */
static bool outnumbers(const struct user *a, const struct user *b)
{
    return a->active_flows + b->active_flows > CONVOY_FREE_ROWS &&
           a->active_flows > CONVOY_MAX_RATIO * b->active_flows;
}

static bool are_matched(const struct user *a, const struct user *b)
{
    return a == b || (!outnumbers(a, b) && !outnumbers(b, a));
}

/* ---- Waiting for companions ---- */

int64_t convoy_expected_until(struct policy *policy, const struct flow *flow)
{
    int64_t linger = smaller(flow->last_op_ns, POLICY_MAX_LINGER_NS);
    int64_t renewed = flow->last_weight ? history_of(policy, flow->last_weight)->returned_ns : 0;
    return smaller(larger(flow->since_ns, renewed) + linger,
                   flow->since_ns + CONVOY_PATIENCE * linger);
}

/* Among several users, a flow waits only after a pass that its user was in, or the first one since
 * its own. Otherwise a stream of another user's ops on its last weight could stop it for good. */
bool convoy_awaits_companions(struct policy *policy, const struct flow *flow)
{
    const struct weight_history *history = history_of(policy, flow->last_weight);
    if (!flow->weight || !flow->last_weight || flow->op_ns > 0 || history->expected == 0)
        return false;
    return !has_several_users(policy) ||
           (!outnumbers(history->largest, flow->user) &&
            (flow->is_held || history->decision == flow->user->served_decision ||
             history->passes - flow->last_pass <= 1));
}

/* ---- Routes ---- */

/* Two weights in a row must match, or any two flows on one weight would seem to share a route. */
void convoy_find_predecessor(struct policy *policy, struct flow *flow)
{
    const struct weight_history *history = history_of(policy, flow->weight);
    if (flow->weight && history->weight == flow->weight &&
        history->weight_before == flow->last_weight) {
        flow->predecessor = history->flow;
        flow->predecessor_ops = history->flow_ops;
    }
}

void convoy_record_op(struct policy *policy, struct flow *flow)
{
    struct weight_history *history = history_of(policy, flow->weight);
    history->weight = flow->weight;
    history->weight_before = flow->last_weight;
    history->flow = flow;
    history->flow_ops = flow->ops++;
    history->passes += history->decision != policy->decisions;
    history->decision = policy->decisions;
    if (history->expected == 0 || flow->user->active_flows > history->largest->active_flows)
        history->largest = flow->user;
    flow->last_pass = history->passes;
    flow->predecessor_ops++;
    flow->last_weight = flow->weight;
}

void convoy_forget(struct policy *policy, const struct flow *flow)
{
    EACH (flow, other, &policy->flows)
        if (other->predecessor == flow)
            other->predecessor = NULL;
    for (int i = 0; flow->ops > 0 && i < POLICY_WEIGHT_SLOTS; i++)
        if (policy->weights[i].flow == flow)
            policy->weights[i].flow = NULL;
}

/* How many ops a flow is behind its predecessor; 0 if there is none, or they are in step. */
static int64_t gap_of(const struct flow *flow)
{
    const struct flow *ahead = flow->predecessor;
    if (!ahead || ahead->state == FLOW_IDLE || ahead->last_weight == flow->last_weight ||
        !are_matched(flow->user, ahead->user))
        return 0;
    return larger(ahead->ops - flow->predecessor_ops, 0);
}

/* Of those that this user could join. If there is one, it also works out who is on a route. */
static struct flow *find_closest_follower(struct policy *policy, const struct user *user)
{
    struct flow *closest = NULL;
    EACH (flow, flow, &policy->flows) {
        if (gap_of(flow) == 0 || !are_matched(flow->user, user))
            continue;
        history_of(policy, flow->predecessor->last_weight)->followed = policy->decisions;
        if (!closest || gap_of(flow) < gap_of(closest))
            closest = flow;
    }
    if (!closest)
        return NULL;
    EACH (flow, flow, &policy->flows) {
        bool is_followed = history_of(policy, flow->last_weight)->followed == policy->decisions;
        flow->is_on_route = flow->weight && (gap_of(flow) > 0 || is_followed);
    }
    return closest;
}

/* ---- Holding ---- */

static bool can_be_held(const struct flow *flow, const struct flow *follower)
{
    const struct user *user = flow->user;
    return flow->state == FLOW_WAITING && flow->is_on_route &&
           (user == follower->user ||
            (are_matched(user, follower->user) && user->held_debt_ns < CONVOY_MAX_DEBT_NS));
}

/* Holds the flows on a route for one more of the follower's ops, if all of them can wait. */
static bool try_holding(struct policy *policy, const struct flow *follower, int64_t now_ns)
{
    EACH (flow, flow, &policy->flows) {
        int64_t held_ns = flow->is_held ? now_ns - flow->since_ns : 0;
        if (can_be_held(flow, follower) &&
            held_ns + follower->last_op_ns > CONVOY_PATIENCE * flow->last_op_ns)
            return false;
    }
    EACH (flow, flow, &policy->flows) {
        if (can_be_held(flow, follower) && !flow->is_held) {
            flow->is_held = true;
            flow->since_ns = now_ns;
        }
    }
    return true;
}

struct flow *convoy_choose_follower(struct policy *policy, const struct flow *due, int64_t now_ns)
{
    struct flow *follower = find_closest_follower(policy, due->user);
    bool holds = follower && can_be_held(due, follower) &&
                 due->last_weight != follower->last_weight && try_holding(policy, follower, now_ns);
    return holds ? follower : NULL;
}

bool convoy_holds(const struct policy *policy, const struct flow *flow)
{
    return policy->follower && can_be_held(flow, policy->follower);
}

void convoy_charge(const struct policy *policy, struct user *user, int64_t run_ns)
{
    if (user->running_flows > 0)
        user->held_debt_ns = larger(user->held_debt_ns - run_ns / CONVOY_DEBT_RATIO, 0);
    else if (policy->follower)
        user->held_debt_ns += run_ns;
}

/* ---- Merging unequal parts ---- */

/* How many rows are nearly free depends on the CPU, the format and the caches, so it is found by
 * trial: a little more after a fast pass, a quarter fewer after a slow one. If a pass is slow with
 * none, its weight's fastest time is out of date. */
void convoy_review_spare_rows(struct policy *policy, bool is_rationed, int64_t pass_ns)
{
    struct weight_history *history = history_of(policy, policy->lead->weight);
    history->fastest_ns = least_positive(history->fastest_ns, pass_ns);
    if (!is_rationed)
        return;
    if ((double)pass_ns <= SPARE_ROWS_SLOWDOWN * (double)history->fastest_ns)
        policy->spare_rows += SPARE_ROWS_STEP;
    else if (policy->spare_rows >= 1)
        policy->spare_rows = floor(policy->spare_rows * 3 / 4);
    else
        history->fastest_ns = pass_ns;
}
