/* Keeps the virtual times of users and flows, and decides from them. */
#include "daemon/sched/policy.h"

/* Short tasks and narrow passes are less efficient, so they last only this long after they were
 * last needed. */
#define RESTRAINT_NS (200 * NS_PER_MS)

enum {
    LEAST_SLICE_NS = 20000, /* beside another user */
    SURVEY_NS = 200000,
    SURVEY_FLOW_NS = 2000,
    RETURN_MEMORY = 8 /* in ops */
};

void policy_init(struct policy *policy, int threads)
{
    policy->threads = threads;
    flows_init(&policy->flows);
    convoys_init(&policy->convoys, &policy->flows);
}

/* Most shares are 1, and a division is slow. */
static int64_t over(int64_t ns, double share)
{
    return share == 1 ? ns : (int64_t)((double)ns / share);
}

/* A user that waits for each result loses any delay from its rate, so its slices may be shorter. */
static int64_t slice_of(const struct flow *flow, bool beside_another_user)
{
    const int64_t ns = larger(flow->last_op_ns, flow->op_ns);
    if (ns == 0)
        return POLICY_MIN_SLICE_NS;
    return clamp(ns, beside_another_user ? LEAST_SLICE_NS : POLICY_MIN_SLICE_NS,
                 POLICY_MAX_SLICE_NS);
}

/* ---- Arriving and leaving ---- */

/* A flow carries no more than an op's worth of credit or debt, as it would if it were held or ran
 * out of order, or merged with other shares than its own. A user may save up a little more, so that
 * light use goes first; and all that it is owed for work that could not give way. */
static void catch_up(const struct policy *policy, struct flow *flow)
{
    struct user *user = flow->user;
    const int64_t op_ns = smaller(flow->last_op_ns, POLICY_MAX_SLICE_NS);
    flow->vtime_ns = clamp(flow->vtime_ns, user->flow_vtime_ns - 2 * op_ns,
                           user->flow_vtime_ns + over(2 * op_ns, flow->share));
    int64_t credit_ns = over(POLICY_MAX_CREDIT_NS, user->share);
    EACH (user, other, &policy->flows.users, link)
        if (other != user)
            credit_ns = larger(credit_ns, over(other->blocking_ns, other->share));
    user->vtime_ns = larger(user->vtime_ns, policy->vtime_ns - credit_ns);
}

static void note_slice(struct policy *policy, const struct flow *flow, int64_t now_ns)
{
    struct user *user = flow->user;
    const int64_t slice_ns = slice_of(flow, flows_have_several_users(&policy->flows));
    if (slice_ns <= user->quickest.slice_ns || now_ns >= user->quickest.until_ns ||
        (flow == user->quickest.flow && slice_ns <= 2 * user->quickest.slice_ns)) {
        user->quickest.flow = flow;
        user->quickest.slice_ns = slice_ns;
        user->quickest.until_ns = now_ns + RESTRAINT_NS;
    }
}

void policy_request(struct policy *policy, struct flow *flow, uint64_t weight, int priority,
                    struct request_times times)
{
    const int64_t return_ns = clamp(times.sent_ns - flow->since_ns, 0, 2 * FLOW_MAX_WAIT_NS);
    if (flow->ops > 0) /* one stall does not make a habit */
        average(&flow->return_ns, smaller(return_ns, 3 * flow->return_ns + LEAST_SLICE_NS),
                RETURN_MEMORY);
    const double share = priority >= 0 ? 1.0 + priority : 1 / (1.0 - priority);
    flow->user->flow_shares += flow->state != FLOW_IDLE ? share - flow->share : 0;
    flow->share = share;
    catch_up(policy, flow);
    flow->since_ns = times.now_ns;
    flow->weight = weight;
    flow->op_ns = 0;
    convoy_arrive(&policy->convoys, flow, return_ns, times.now_ns);
    note_slice(policy, flow, times.now_ns);
}

void policy_withdraw(struct policy *policy, struct flow *flow)
{
    convoy_leave(&policy->convoys, flow);
    flow_set_state(&policy->flows, flow, FLOW_IDLE);
    flow->predecessor = NULL;
}

void policy_forget(struct policy *policy, struct flow *flow)
{
    policy_withdraw(policy, flow);
    convoy_forget(&policy->convoys, flow);
    if (flow->user->quickest.flow == flow)
        flow->user->quickest.until_ns = 0;
}

bool policy_needs_survey(const struct policy *policy, int64_t now_ns)
{
    return now_ns - policy->surveyed_ns >= SURVEY_NS + policy->flows.active_count * SURVEY_FLOW_NS;
}

void policy_survey(struct policy *policy, int64_t taken_ns, int64_t now_ns)
{
    EACH (flow, flow, &policy->flows.active, in_active)
        if (flow->state == FLOW_AWAY &&
            now_ns - flow->since_ns > (flow == flow->user->quickest.flow
                                           ? RESTRAINT_NS
                                           : CONVOY_PATIENCE * FLOW_MAX_WAIT_NS))
            policy_withdraw(policy, flow);
    const int64_t elapsed_ns = now_ns - policy->surveyed_ns;
    convoy_survey(&policy->convoys, taken_ns / policy->threads, elapsed_ns);
    policy->surveyed_ns = now_ns;
}

/* ---- Deciding ---- */

bool policy_precedes(const struct flow *a, const struct flow *b)
{
    return a->user == b->user ? a->vtime_ns < b->vtime_ns : a->user->vtime_ns < b->user->vtime_ns;
}

struct flow *policy_due(struct policy *policy, int64_t now_ns)
{
    convoy_expire(&policy->convoys, now_ns);
    struct flow *due = NULL;
    EACH (user, user, &policy->flows.users, link) {
        struct flow *first = TAILQ_FIRST(&user->ready);
        if (first && (!due || policy_precedes(first, due)))
            due = first;
    }
    return due ? convoy_choose(&policy->convoys, due) : NULL;
}

/* Another user takes over once it is owed a slice. Within a user, an op that is no more than twice
 * another's is left to finish: each pass under way holds its packed A. */
bool policy_is_owed(const struct flow *flow, const struct flow *lead, int64_t run_ns)
{
    const struct user *user = flow->user;
    const int64_t slice_ns = slice_of(flow, user != lead->user);
    if (user != lead->user)
        return user->vtime_ns + (run_ns < 0 ? 0 : over(slice_ns, user->share)) <=
               lead->user->vtime_ns;
    return flow->vtime_ns <= lead->vtime_ns && lead->op_ns >= 2 * slice_ns &&
           (run_ns < 0 || run_ns >= slice_ns);
}

/* A client that waits for each result is briefly away after every op. Two such flows would
 * alternate whatever their priorities, and such a user would get just one op between two of another
 * user's tasks, however long those are. The wait starts as its op's workers begin to come free. */
static bool is_awaited(const struct flow *away, const struct flow *next, int64_t now_ns)
{
    const struct user *user = away->user;
    const int64_t blocking_ns = next->user->blocking_ns;
    const bool is_behind =
        user == next->user
            ? away->share > next->share && away->vtime_ns < next->vtime_ns
            : TAILQ_EMPTY(&user->ready) &&
                  user->vtime_ns + over(blocking_ns, next->user->share) <= next->user->vtime_ns;
    const int64_t wait_ns =
        smaller(user == next->user ? away->last_op_ns : blocking_ns, FLOW_MAX_WAIT_NS);
    const int64_t running_ns = away->state == FLOW_RUNNING ? 2 * away->last_op_ns : 0;
    return is_behind && (away->state == FLOW_AWAY || away->state == FLOW_RUNNING) &&
           away->return_ns < wait_ns && now_ns - away->since_ns < running_ns + wait_ns;
}

/* A user pays for the workers that wait for it while another could use them, unless the two will
 * share a pass. */
int policy_reserve(struct policy *policy, const struct flow *next, int64_t now_ns)
{
    struct user *payer = policy->reservation.user;
    if (payer)
        payer->vtime_ns += over((now_ns - policy->reservation.since_ns) *
                                    policy->reservation.workers / policy->threads,
                                payer->share);
    policy->reservation.user = NULL;
    if (!next)
        return 0;

    int workers = 0;
    EACH (user, user, &policy->flows.users, link) {
        if (!user->awaited || !is_awaited(user->awaited, next, now_ns))
            continue;
        workers += user->awaited->last_width;
        const bool will_merge =
            next->state == FLOW_READY && next->weight == user->awaited->last_weight;
        if (user != next->user && !will_merge) {
            policy->reservation.user = user;
            policy->reservation.workers = user->awaited->last_width;
            policy->reservation.since_ns = now_ns;
        }
    }
    return workers;
}

/* A user that is well behind all the others has none but its own. */
int policy_rivals(const struct policy *policy, const struct flow *flow, int other_passes)
{
    const struct user *user = flow->user;
    bool is_behind = flows_have_several_users(&policy->flows) && TAILQ_EMPTY(&user->ready);
    EACH (user, other, &policy->flows.users, link)
        is_behind &= other == user || other->busy_flows == 0 ||
                     user->vtime_ns + over(POLICY_MIN_SLICE_NS, user->share) < other->vtime_ns;
    return is_behind ? 0 : other_passes + policy->flows.ready_count;
}

/* Of other flows than this one, and perhaps only of other users'. INT64_MAX if there is none. */
static int64_t shortest_slice(const struct policy *policy, const struct flow *flow,
                              bool counts_own_user, int64_t now_ns)
{
    int64_t ns = INT64_MAX;
    EACH (user, user, &policy->flows.users, link)
        if (now_ns < user->quickest.until_ns && user->quickest.flow != flow &&
            (counts_own_user || user != flow->user))
            ns = smaller(ns, user->quickest.slice_ns);
    return ns;
}

int64_t policy_task_ns(const struct policy *policy, const struct flow *flow, int64_t now_ns)
{
    const int64_t slice_ns = shortest_slice(policy, flow, true, now_ns);
    return slice_ns < INT64_MAX ? slice_ns / 2 : 0;
}

void policy_note_tasks(struct policy *policy, const struct flow *flow, int64_t ns, int64_t now_ns)
{
    struct user *user = flow->user;
    user->blocking_ns = ns + user->woke_ns;
    user->woke_ns /= 2;
    const int64_t slice_ns = shortest_slice(policy, flow, false, now_ns);
    if (slice_ns < (policy_is_narrowed(user, now_ns) ? INT64_MAX : ns))
        user->narrow_until_ns = now_ns + RESTRAINT_NS;
}

bool policy_has_claim(const struct flow *flow)
{
    const struct flow *first = TAILQ_FIRST(&flow->user->ready);
    return !first || flow->vtime_ns - POLICY_MAX_CREDIT_NS <= first->vtime_ns;
}

/* ---- Running ---- */

void policy_start(struct policy *policy, struct flow *flow)
{
    convoy_leave(&policy->convoys, flow);
    flow_set_state(&policy->flows, flow, FLOW_RUNNING);
}

/* Time that nobody else wanted is no debt, so newcomers start from the vtime of whoever is being
 * served; but not from beyond that of one who waits. */
static void charge_user(struct policy *policy, struct user *user, int64_t ns)
{
    int64_t least_ns = user->vtime_ns;
    EACH (user, other, &policy->flows.users, link)
        if (!TAILQ_EMPTY(&other->ready))
            least_ns = smaller(least_ns, other->vtime_ns);
    policy->vtime_ns = larger(policy->vtime_ns, least_ns);
    const int64_t waking_ns = user->waking_ns ? atomic_exchange(&user->waking_ns, 0) : 0;
    user->vtime_ns += over(ns + waking_ns / policy->threads, user->share);
    user->woke_ns = larger(user->woke_ns, waking_ns / policy->threads);
}

/* The flows' common vtime is where they would all be if time could be shared exactly. It also keeps
 * up with the flow being served, if no other wants the time: none waits, or is about to. */
static void charge_flow(struct flow *flow, int64_t ns)
{
    struct user *user = flow->user;
    const struct flow *first = TAILQ_FIRST(&user->ready);
    int64_t least_ns = smaller(flow->vtime_ns, first ? first->vtime_ns : INT64_MAX);
    if (user->awaited && user->awaited->share > flow->share)
        least_ns = smaller(least_ns, user->awaited->vtime_ns);
    user->flow_vtime_ns = larger(user->flow_vtime_ns + over(ns, user->flow_shares), least_ns);
    flow->vtime_ns += over(ns, flow->share);
}

/* Equally among the users, and each one's part equally among its flows. */
void policy_charge(struct policy *policy, struct flow *const *flows, size_t count, int64_t busy_ns,
                   int64_t ns)
{
    int users = 0;
    for (size_t i = 0; i < count; i++)
        users += flows[i]->user->pass_flows++ == 0;
    const int64_t part_ns = busy_ns / larger((int64_t)users * policy->threads, 1);
    for (size_t i = 0; i < count; i++) {
        charge_flow(flows[i], over(part_ns, flows[i]->user->pass_flows));
        flows[i]->op_ns += ns;
    }
    for (size_t i = 0; i < count; i++) {
        if (flows[i]->user->pass_flows > 0)
            charge_user(policy, flows[i]->user, part_ns);
        flows[i]->user->pass_flows = 0;
    }
}

void policy_complete(struct policy *policy, struct flow *const *flows, size_t count, uint64_t pass,
                     int width, int64_t now_ns)
{
    for (size_t i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        flow_set_state(&policy->flows, flow, FLOW_AWAY);
        flow->since_ns = now_ns;
        flow->last_op_ns = larger(flow->op_ns, 1);
        flow->last_width = width;
        const struct flow *rival = flow->user->awaited;
        if (!rival || flow->share >= rival->share || now_ns - rival->since_ns > FLOW_MAX_WAIT_NS)
            flow->user->awaited = flow;
    }
    convoy_form(&policy->convoys, flows, count, pass);
}
