/* Keeps the virtual times of users and flows, and decides from them. */
#include "daemon/sched/policy.h"

/* A flow's vtime strays no further than this from its user's flow_vtime_ns, as it would if it
 * always used less than its share, or merged with larger shares than its own. */
#define MAX_DRIFT_NS PAUSE_MAX_SLICE_NS

/* The most that a user pays for each client after the first that a pass wakes, and for how long. */
#define WAKE_NS INT64_C(50000)
#define WAKE_WINDOW_NS INT64_C(5000000)

void policy_init(struct policy *policy)
{
    TAILQ_INIT(&policy->flows);
    TAILQ_INIT(&policy->users);
}

/* ---- Virtual time ---- */

/* These count the run under way, as it would be charged if it ended now. */
static int64_t pool_vtime(const struct policy *policy, int64_t now_ns)
{
    return policy->vtime_ns +
           (policy->lead ? over(now_ns - policy->decided_ns, policy->user_shares) : 0);
}

static int64_t flow_vtime(const struct policy *policy, const struct user *user, int64_t now_ns)
{
    int64_t ns = running_ns(policy, user, now_ns);
    return user->flow_vtime_ns + (ns > 0 ? over(ns, user->flow_shares) : 0);
}

/* Old debts are limited, as most of them are for time that nobody else wanted. */
static void charge_user(struct policy *policy, struct user *user, int64_t ns)
{
    int64_t debt_ns = larger(POLICY_MAX_CREDIT_NS, user->blocking_ns);
    int64_t most_ns = policy->vtime_ns + over(debt_ns, user->share);
    user->vtime_ns = smaller(user->vtime_ns, most_ns) + over(ns, user->share);
    policy->vtime_ns += over(ns, policy->user_shares);
}

/* ---- Arriving and leaving ---- */

static bool is_busy(enum flow_state state)
{
    return state == FLOW_WAITING || state == FLOW_RUNNING;
}

/* Every change of state comes through here, which keeps the counts and the list true. */
static void set_state(struct policy *policy, struct flow *flow, enum flow_state state)
{
    struct user *user = flow->user;
    enum flow_state old = flow->state;
    flow->state = state;
    user->active_flows += (state != FLOW_IDLE) - (old != FLOW_IDLE);
    user->busy_flows += is_busy(state) - is_busy(old);
    user->running_flows += (state == FLOW_RUNNING) - (old == FLOW_RUNNING);
    history_of(policy, flow->last_weight)->expected +=
        (state == FLOW_EXPECTED) - (old == FLOW_EXPECTED);
    if (user->paused == flow && !is_busy(state))
        user->paused = NULL;
    if (old == FLOW_IDLE)
        TAILQ_INSERT_TAIL(&policy->flows, flow, link);
    if (state == FLOW_IDLE)
        TAILQ_REMOVE(&policy->flows, flow, link);
}

void policy_withdraw(struct policy *policy, struct flow *flow)
{
    if (flow->state == FLOW_IDLE)
        return;
    set_state(policy, flow, FLOW_IDLE);
    flow->predecessor = NULL;
}

void policy_forget(struct policy *policy, struct flow *flow)
{
    policy_withdraw(policy, flow);
    convoy_forget(policy, flow);
    if (policy->follower == flow)
        policy->follower = NULL;
}

/* The request may have come at any time since the last poll. The credit lets light use go first. */
static void wake_user(struct policy *policy, struct user *user, int64_t now_ns)
{
    if (!user->is_active)
        TAILQ_INSERT_TAIL(&policy->users, user, link);
    user->is_active = true;
    user->busy_since_ns = now_ns;
    user->vtime_ns = larger(user->vtime_ns, pool_vtime(policy, policy->polled_ns) -
                                                over(policy->credit_ns, user->share));
}

void policy_request(struct policy *policy, struct flow *flow, uint64_t weight, int priority,
                    int64_t now_ns)
{
    bool is_prompt = flow->state == FLOW_EXPECTED && now_ns < convoy_expected_until(policy, flow);
    if (is_prompt) {
        history_of(policy, flow->last_weight)->returned_ns = now_ns;
        backoff_hit(&flow->backoff);
    }
    policy_withdraw(policy, flow);
    if (flow->user->busy_flows == 0)
        wake_user(policy, flow->user, now_ns);

    flow->share = priority >= 0 ? 1.0 + priority : 1 / (1.0 - priority);
    /* Absence earns nothing, but a flow that was only heard late must not lose its place. */
    int64_t credit_ns = is_prompt ? MAX_DRIFT_NS : smaller(flow->last_op_ns, MAX_DRIFT_NS);
    flow->vtime_ns = larger(flow->vtime_ns, flow_vtime(policy, flow->user, now_ns) - credit_ns);
    flow->since_ns = now_ns;
    flow->weight = weight;
    flow->op_ns = 0;
    flow->is_held = flow->is_on_route = false;
    convoy_find_predecessor(policy, flow);
    set_state(policy, flow, FLOW_WAITING);
}

/* ---- Deciding ---- */

/* Lingering is charged to the user that it is for. So are the replies and admissions that follow
 * a run, which for many small ops take longer than the run does. */
static void charge_interval(struct policy *policy, int64_t now_ns)
{
    struct user *debtor = policy->debtor;
    policy->debtor = NULL;
    if (!debtor)
        return;
    charge_user(policy, debtor, now_ns - policy->polled_ns);
    if (policy->polls == 1) /* the run had no chance to pause before all this was done */
        debtor->blocking_ns += now_ns - policy->polled_ns;
}

void policy_note_cpu_time(struct policy *policy, int64_t cpu_ns, int64_t now_ns)
{
    int64_t lost_ns = now_ns - cpu_ns - policy->off_cpu_ns;
    struct user *loser = policy->debtor;
    struct user *waker = policy->waker;
    if (policy->noted_decision == policy->decisions && loser && loser != waker) {
        lost_ns = clamp(lost_ns, 0, policy->wake_ns);
        policy->wake_ns -= lost_ns;
        loser->vtime_ns -= over(lost_ns, loser->share);
        waker->vtime_ns += over(lost_ns, waker->share);
    }
    policy->off_cpu_ns = now_ns - cpu_ns;
    policy->noted_decision = policy->decisions + 1;
    if (now_ns - policy->woken_ns > WAKE_WINDOW_NS)
        policy->wake_ns = 0;
}

static bool is_ready(struct policy *policy, const struct flow *flow)
{
    return flow->state == FLOW_WAITING && !convoy_awaits_companions(policy, flow);
}

static void expire_flows(struct policy *policy, int64_t now_ns)
{
    EACH (flow, flow, &policy->flows) {
        if (flow->state != FLOW_EXPECTED || now_ns < convoy_expected_until(policy, flow))
            continue;
        if (policy->lingered_ns >= flow->since_ns)
            backoff_miss(&flow->backoff);
        policy_withdraw(policy, flow);
    }
}

static void survey_users(struct policy *policy, int64_t now_ns)
{
    policy->user_shares = 0;
    policy->credit_ns = POLICY_MAX_CREDIT_NS;
    EACH (user, user, &policy->users) {
        user->is_active =
            user->active_flows > 0 || now_ns - user->served_ns <= POLICY_MAX_LINGER_NS;
        if (user->is_active)
            policy->user_shares += user->share;
        else
            TAILQ_REMOVE(&policy->users, user, link);
        policy->credit_ns = larger(policy->credit_ns, user->blocking_ns);
        user->due = NULL;
        user->is_rationed = false;
        user->flow_shares = 0;
        user->least_vtime_ns = user->least_waiting_vtime_ns = INT64_MAX;
    }
}

/* A user waits for a flow of higher priority that has had less than its share. Otherwise two flows
 * that each wait for their results would alternate, whatever their priorities. */
static void await_priorities(struct policy *policy)
{
    EACH (flow, flow, &policy->flows) {
        const struct flow *due = flow->user->due;
        if (due && flow->share > due->share && flow->vtime_ns < due->vtime_ns)
            flow->user->due = NULL;
    }
}

/* Finds each user's due flow. Returns whether any flow is waiting. */
static bool survey_flows(struct policy *policy)
{
    bool any_waiting = false;
    bool any_priority = false;
    EACH (flow, flow, &policy->flows) {
        struct user *user = flow->user;
        any_priority |= flow->share != 1;
        user->flow_shares += flow->share;
        user->least_vtime_ns = smaller(user->least_vtime_ns, flow->vtime_ns);
        if (flow->state != FLOW_WAITING)
            continue;
        any_waiting = true;
        user->least_waiting_vtime_ns = smaller(user->least_waiting_vtime_ns, flow->vtime_ns);
        if (is_ready(policy, flow) && (!user->due || flow->vtime_ns < user->due->vtime_ns))
            user->due = flow;
    }
    if (any_priority)
        await_priorities(policy);
    return any_waiting;
}

static struct user *find_due_user(struct policy *policy)
{
    struct user *due = NULL;
    EACH (user, user, &policy->users) {
        if (user->busy_flows > 0)
            user->flow_vtime_ns = larger(user->flow_vtime_ns, user->least_vtime_ns);
        if (user->paused)
            user->due = user->paused; /* switching passes at each pause would pack each A anew */
        if (user->due && (!due || user->vtime_ns < due->vtime_ns))
            due = user;
    }
    return due;
}

/* A user that waits for each result would get just one op between two of the due user's tasks,
 * however long those are. So if it is a whole task behind, the pool lingers for up to as long. */
static struct user *find_awaited_user(struct policy *policy, const struct user *due, int64_t now_ns)
{
    int64_t linger_ns = smaller(due->blocking_ns, POLICY_MAX_LINGER_NS);
    struct user *awaited = NULL;
    EACH (user, user, &policy->users) {
        if (user->due || user->backoff.left > 0 ||
            user->vtime_ns + over(due->blocking_ns, due->share) > due->vtime_ns)
            continue;
        if (now_ns - user->served_ns < linger_ns) {
            user->lingered_ns = now_ns;
            awaited = user;
        } else if (user->lingered_ns >= user->served_ns) {
            user->lingered_ns = 0;
            backoff_miss(&user->backoff);
        }
    }
    return awaited;
}

/* Returns NULL to linger, and then sets the debtor if another user could have run. */
static struct flow *choose(struct policy *policy, int64_t now_ns)
{
    struct user *due = find_due_user(policy);
    if (!due || (policy->debtor = find_awaited_user(policy, due, now_ns)))
        return NULL;
    policy->follower = convoy_choose_follower(policy, due->due, now_ns);
    if (!policy->follower)
        return due->due;
    if (is_ready(policy, policy->follower))
        return policy->follower;
    policy->debtor = due;
    return NULL;
}

struct decision policy_decide(struct policy *policy, int64_t now_ns)
{
    charge_interval(policy, now_ns);
    policy->decisions++;
    policy->decided_ns = policy->polled_ns = now_ns;
    policy->follower = NULL;
    policy->polls = 0;
    expire_flows(policy, now_ns);
    survey_users(policy, now_ns);
    if (!survey_flows(policy))
        return (struct decision){0};
    struct flow *lead = choose(policy, now_ns);
    if (!lead)
        policy->lingered_ns = now_ns;
    return (struct decision){.lead = lead, .linger = !lead};
}

bool policy_has_claim(const struct flow *flow)
{
    return flow->vtime_ns - POLICY_MAX_CREDIT_NS <= flow->user->least_waiting_vtime_ns;
}

/* ---- Runs ---- */

void policy_join_run(struct policy *policy, struct flow *flow)
{
    if (!policy->lead)
        policy->lead = flow;
    policy->running_users += flow->user->running_flows == 0;
    set_state(policy, flow, FLOW_RUNNING);
}

bool policy_should_pause(struct policy *policy, int64_t now_ns)
{
    struct overrun overrun = pause_poll(policy, now_ns);
    return overrun.own_ns > 0 || overrun.other_ns > 0;
}

/* The flows held for a follower help to pay for its run, so that it costs the rest nothing. */
static bool pays(const struct policy *policy, const struct flow *flow)
{
    return flow->state == FLOW_RUNNING || convoy_holds(policy, flow);
}

/* Equally among the users that pay, and each one's part equally among its flows that do. */
static void charge_run(struct policy *policy, int64_t run_ns)
{
    int paying_users = 0;
    EACH (flow, flow, &policy->flows)
        if (pays(policy, flow))
            paying_users += flow->user->paying_flows++ == 0;
    int64_t part_ns = run_ns / larger(paying_users, 1);
    EACH (flow, flow, &policy->flows) {
        const struct user *user = flow->user;
        if (pays(policy, flow))
            flow->vtime_ns = smaller(flow->vtime_ns, user->flow_vtime_ns + MAX_DRIFT_NS) +
                             over(part_ns, user->paying_flows * flow->share);
    }
    EACH (user, user, &policy->users) {
        if (user->paying_flows == 0)
            continue;
        charge_user(policy, user, part_ns);
        convoy_charge(policy, user, run_ns);
        if (user->flow_shares > 0)
            user->flow_vtime_ns += over(part_ns, user->flow_shares);
        user->paying_flows = 0;
    }
}

/* What the run shows about its users, for later decisions. */
static void review_users(struct policy *policy, bool completed, int64_t now_ns)
{
    struct flow *lead = policy->lead;
    struct user *user = lead->user;
    if (completed && user->running_flows > 1 && has_several_users(policy)) {
        policy->waker = user;
        policy->woken_ns = now_ns;
        policy->wake_ns = (user->running_flows - 1) * WAKE_NS;
    }

    bool is_rationed = false;
    EACH (user, served, &policy->users) {
        if (served->running_flows == 0)
            continue;
        is_rationed |= served->is_rationed;
        if (served->lingered_ns >= served->served_ns)
            backoff_hit(&served->backoff);
        served->backoff.left -= served->backoff.left > 0;
        served->served_ns = now_ns;
        served->served_decision = policy->decisions;
    }
    if (completed && lead->op_ns == 0 && lead->weight && has_several_users(policy))
        convoy_review_spare_rows(policy, is_rationed, now_ns - policy->decided_ns);
}

/* Nobody waits for a rationed user's flow to return, since others are ready to take its place. */
static void complete(struct policy *policy, struct flow *flow)
{
    convoy_record_op(policy, flow);
    flow->last_op_ns = flow->op_ns;
    if (flow->backoff.left > 0 || flow->user->is_rationed)
        policy_withdraw(policy, flow);
    else
        set_state(policy, flow, FLOW_EXPECTED);
    flow->backoff.left -= flow->backoff.left > 0;
}

void policy_end_run(struct policy *policy, bool completed, int64_t now_ns)
{
    int64_t run_ns = now_ns - policy->decided_ns;
    struct overrun overrun = pause_poll(policy, now_ns);
    charge_run(policy, run_ns);
    pause_review_run(policy, overrun, completed, now_ns);
    review_users(policy, completed, now_ns);

    bool any_waiting = false;
    EACH (flow, flow, &policy->flows) {
        if (flow->state == FLOW_RUNNING) {
            flow->since_ns = now_ns;
            flow->is_held = false;
            flow->op_ns += larger(run_ns, 1);
            pause_review_tasks(&flow->task_limit, overrun.own_ns, now_ns);
            if (completed)
                complete(policy, flow);
            else
                set_state(policy, flow, FLOW_WAITING);
        }
        any_waiting |= flow->state == FLOW_WAITING;
    }
    /* With none, the dispatcher may sleep before it decides again. */
    policy->debtor = any_waiting ? policy->lead->user : NULL;
    policy->lead = NULL;
    policy->running_users = 0;
}
