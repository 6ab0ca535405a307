/* Finds whom a run is keeping waiting, and remembers that for later runs. */
#include "daemon/sched/pause.h"

/* Short tasks and narrow passes are less efficient, so they last only this long after they were
 * last needed. */
#define RESTRAINT_NS INT64_C(200000000)

/* A user that has just arrived gets no minimum: it waits for each result, so that any delay comes
 * off its rate. One with a backlog loses nothing by running in longer bursts. */
static int64_t least_slice(const struct policy *policy, const struct user *user)
{
    return user->busy_since_ns > policy->decided_ns ? 1 : PAUSE_MIN_SLICE_NS;
}

static int64_t slice_of(const struct policy *policy, const struct flow *flow)
{
    int64_t ns = larger(flow->last_op_ns, flow->op_ns);
    return ns > 0 ? clamp(ns, least_slice(policy, flow->user), PAUSE_MAX_SLICE_NS)
                  : PAUSE_MIN_SLICE_NS;
}

/* How long the lead has run since its user chose it. */
static int64_t lead_run_ns(const struct policy *policy, int64_t now_ns)
{
    const struct user *user = policy->lead->user;
    return now_ns - policy->decided_ns + (user->paused == policy->lead ? user->paused_run_ns : 0);
}

/* Whether the run has lasted a waiting user's least slice, and put the lead's user so far ahead
 * that this one could run for `ns` and still not pass it. */
static bool is_owed(const struct policy *policy, const struct user *user, int64_t ns,
                    int64_t now_ns)
{
    const struct user *leader = policy->lead->user;
    return user->running_flows == 0 && user->busy_flows > 0 &&
           now_ns - policy->decided_ns >= least_slice(policy, user) &&
           user->vtime_ns + over(ns, user->share) <=
               leader->vtime_ns + over(running_ns(policy, leader, now_ns), leader->share);
}

/* A follower's op can turn out far longer than its last, so a hold's bound also applies within it.
 */
static bool is_held(const struct policy *policy, const struct flow *flow, int64_t now_ns)
{
    return convoy_holds(policy, flow) &&
           now_ns - policy->decided_ns <= CONVOY_PATIENCE * flow->last_op_ns;
}

/* This is asked between any two tasks, so most runs must not pay for the number of flows. */
static bool may_overrun(const struct policy *policy, int64_t now_ns)
{
    const struct user *leader = policy->lead->user;
    EACH (user, user, &policy->users)
        if (is_owed(policy, user, least_slice(policy, user), now_ns))
            return true;
    return leader->busy_flows > leader->running_flows &&
           lead_run_ns(policy, now_ns) >= PAUSE_MIN_SLICE_NS;
}

/* Within a user, an op that is no more than twice another's is left to finish. Another user takes
 * over once it is owed a slice. */
static struct overrun find_overrun(const struct policy *policy, int64_t now_ns)
{
    const struct flow *lead = policy->lead;
    const struct user *user = lead->user;
    struct overrun overrun = {0};
    int64_t paid_ns = running_ns(policy, user, now_ns);
    int64_t run_ns = lead_run_ns(policy, now_ns);
    int64_t op_ns = lead->op_ns + now_ns - policy->decided_ns;
    int64_t vtime_ns = lead->vtime_ns + over(paid_ns, user->running_flows * lead->share);
    EACH (flow, flow, &policy->flows) {
        if (flow->state != FLOW_WAITING)
            continue;
        int64_t slice_ns = slice_of(policy, flow);
        if (flow->user != user) {
            if (is_owed(policy, flow->user, slice_ns, now_ns) && !is_held(policy, flow, now_ns))
                overrun.other_ns = least_positive(overrun.other_ns, slice_ns);
        } else if (flow->vtime_ns <= vtime_ns && run_ns >= slice_ns && op_ns >= 2 * slice_ns) {
            overrun.own_ns = least_positive(overrun.own_ns, slice_ns);
        }
    }
    return overrun;
}

struct overrun pause_poll(struct policy *policy, int64_t now_ns)
{
    if (policy->polls++ == 0)
        policy->lead->user->blocking_ns = now_ns - policy->decided_ns;
    policy->polled_ns = now_ns;
    return may_overrun(policy, now_ns) ? find_overrun(policy, now_ns) : (struct overrun){0};
}

void pause_review_tasks(struct task_limit *limit, int64_t slice_ns, int64_t now_ns)
{
    if (slice_ns > 0)
        *limit = (struct task_limit){divide_up(slice_ns, 2), now_ns};
    else if (now_ns - limit->needed_ns > RESTRAINT_NS)
        limit->ns = 0;
}

int64_t pause_task_ns(const struct flow *flow)
{
    return least_positive(flow->task_limit.ns, flow->user->task_limit.ns);
}

bool pause_is_narrowed(const struct policy *policy, const struct user *user)
{
    return policy->decided_ns < user->narrow_until_ns;
}

void pause_review_run(struct policy *policy, struct overrun overrun, bool completed, int64_t now_ns)
{
    struct flow *lead = policy->lead;
    struct user *user = lead->user;
    user->paused_run_ns = lead_run_ns(policy, now_ns);
    user->paused = completed || overrun.own_ns > 0 ? NULL : lead;
    bool is_coarse = user->task_limit.ns > 0 && user->blocking_ns > overrun.other_ns;
    if (overrun.other_ns > 0 && (is_coarse || pause_is_narrowed(policy, user)))
        user->narrow_until_ns = now_ns + RESTRAINT_NS;
    pause_review_tasks(&user->task_limit, overrun.other_ns, now_ns);
}
