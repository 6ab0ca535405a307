/* Sizes the convoys, keeps each together, and closes the gaps between them. */
#include "daemon/sched/convoy.h"

#include <math.h>

enum {
    MEMORY = 128,     /* of the running means, in samples */
    CROWDED_PART = 3, /* of the time that convoys leave */
    LATENESS = 4,     /* times the usual time away, after which a flow is not waited for */
    SURE_STEPS = 2,   /* on a route, before a flow chases or is chased */
    SPARE_STEPS = 8,  /* that a chase may take, beyond twice its gap */
    PER_FLOW_NS = 900 /* to answer a flow and admit its next op, which its convoy waits for */
};

/* A convoy is split only when it has this much more than its share of the flows. */
#define SIZE_TOLERANCE 1.25

/* Many convoys get in each other's way before they fill the pool, by this much. Two just alternate.
 */
#define CONTENTION 0.25

/* Over which it is judged whether the cores are crowded. */
#define FADING_NS (20 * NS_PER_MS)

/* Of a kernel, on a weight that is in L2. */
#define CACHE_SPEED_UP 4

/* Another number of convoys must promise to take less than this much of the time. */
#define WORTH_CHANGING 0.96

void convoys_init(struct convoys *convoys, struct flows *flows)
{
    convoys->flows = flows;
    convoys->wanted = convoys->most = 1;
    convoys->deadline_ns = INT64_MAX;
    TAILQ_INIT(&convoys->waiting);
    TAILQ_INIT(&convoys->spare);
    for (struct convoy *convoy = convoys->all; convoy < convoys->all + CONVOY_MOST; convoy++) {
        TAILQ_INIT(&convoy->parked);
        TAILQ_INSERT_TAIL(&convoys->spare, convoy, link);
    }
}

static struct stop *stop_at(struct convoys *convoys, uint64_t weight)
{
    return &convoys->stops[weight % CONVOY_STOPS];
}

/* Whether neither would lose by joining the other in one convoy. */
static bool are_matched(const struct user *a, const struct user *b)
{
    const int64_t most = larger(a->active_flows, b->active_flows);
    const int64_t fewest = smaller(a->active_flows, b->active_flows);
    return most + fewest <= CONVOY_FREE_ROWS || most <= CONVOY_MAX_RATIO * fewest;
}

static bool is_on_route(const struct flow *flow)
{
    return flow->steps_on_route == SURE_STEPS;
}

/* ---- Waiting ---- */

/* When clients or other work want the pool's cores, those are never really idle. What merging saves
 * is then always of use, and a client's time away is mostly a wait for a core. */
static bool is_crowded(const struct convoys *convoys)
{
    return convoys->load.taken_ns > larger(convoys->load.left_ns, 0) / CROWDED_PART;
}

/* On crowded cores, the chaser gains only if the other clients on a route keep off them too. */
static bool is_held(const struct convoys *convoys, const struct convoy *convoy)
{
    const struct chase *chase = &convoys->chase;
    if (!chase->chaser || convoy->pass == chase->chaser->last_pass)
        return false;
    const struct flow *first = TAILQ_FIRST(&convoy->parked);
    return chase->target->convoy == convoy || (is_crowded(convoys) && is_on_route(first) &&
                                               are_matched(first->user, chase->chaser->user));
}

static int64_t deadline_of(const struct convoys *convoys, const struct convoy *convoy)
{
    if (is_held(convoys, convoy))
        return convoy->parked_ns + convoy->hold_ns;
    if (convoy->away_count == 0 || convoy->parked_count >= convoy->quorum)
        return 0;
    return smaller(convoy->returned_ns + convoy->patience_ns,
                   convoy->parked_ns + CONVOY_PATIENCE * convoy->patience_ns);
}

static void detach(struct convoys *convoys, struct flow *flow)
{
    struct convoy *convoy = flow->convoy;
    flow->convoy = NULL;
    if (flow->state != FLOW_PARKED) {
        convoy->away_count--;
    } else {
        TAILQ_REMOVE(&convoy->parked, flow, in_line);
        if (--convoy->parked_count == 0)
            TAILQ_REMOVE(&convoys->waiting, convoy, link);
    }
    if (convoy->parked_count + convoy->away_count == 0)
        TAILQ_INSERT_HEAD(&convoys->spare, convoy, link);
}

/* Those still away stay together, as a convoy of their own. */
static void review(struct convoys *convoys, struct convoy *convoy, int64_t now_ns)
{
    const int64_t deadline_ns = deadline_of(convoys, convoy);
    if (now_ns < deadline_ns) {
        convoys->deadline_ns = smaller(convoys->deadline_ns, deadline_ns);
        return;
    }
    EACH (flow, flow, &convoy->parked, in_line) {
        detach(convoys, flow);
        flow_set_state(convoys->flows, flow, FLOW_READY);
    }
}

void convoy_expire(struct convoys *convoys, int64_t now_ns)
{
    if (now_ns < convoys->deadline_ns)
        return;
    convoys->deadline_ns = INT64_MAX;
    EACH (convoy, convoy, &convoys->waiting, link)
        review(convoys, convoy, now_ns);
}

static void park(struct convoys *convoys, struct flow *flow, int64_t now_ns)
{
    struct convoy *convoy = flow->convoy;
    flow_set_state(convoys->flows, flow, FLOW_PARKED);
    TAILQ_INSERT_TAIL(&convoy->parked, flow, in_line);
    convoy->away_count--;
    convoy->returned_ns = now_ns;
    if (convoy->parked_count++ == 0) {
        convoy->parked_ns = now_ns;
        TAILQ_INSERT_TAIL(&convoys->waiting, convoy, link);
    }
    review(convoys, convoy, now_ns);
}

static void end_chase(struct convoys *convoys)
{
    convoys->chase = (struct chase){0};
    convoys->deadline_ns = 0;
}

void convoy_leave(struct convoys *convoys, struct flow *flow)
{
    if (!flow->convoy)
        return;
    if (flow->state != FLOW_PARKED || flow == convoys->chase.target)
        convoys->deadline_ns = 0; /* the others may have been waiting only for this one */
    detach(convoys, flow);
}

void convoy_forget(struct convoys *convoys, const struct flow *flow)
{
    if (flow == convoys->chase.chaser || flow == convoys->chase.target)
        end_chase(convoys);
    EACH (flow, other, &convoys->flows->active, in_active)
        if (other->predecessor == flow)
            other->predecessor = NULL;
    for (int i = 0; flow->ops > 0 && i < CONVOY_STOPS; i++)
        if (convoys->stops[i].flow == flow)
            convoys->stops[i].flow = NULL;
}

/* ---- Arriving and departing ---- */

static void measure_return(struct convoys *convoys, const struct flow *flow, int64_t ns)
{
    struct stop *stop = stop_at(convoys, flow->last_weight);
    if (!flow->last_weight || ns > FLOW_MAX_WAIT_NS)
        return;
    const int64_t memory = smaller(++convoys->load.returns, MEMORY);
    average(&convoys->load.return_ns, ns, memory);
    average(&convoys->load.spread_ns, larger(ns - stop->return_ns, stop->return_ns - ns), memory);
    stop->return_ns = ns;
}

void convoy_arrive(struct convoys *convoys, struct flow *flow, int64_t return_ns, int64_t now_ns)
{
    measure_return(convoys, flow, return_ns);
    if (flow->convoy && flow->weight) {
        park(convoys, flow, now_ns);
        return;
    }
    convoy_leave(convoys, flow);
    flow_set_state(convoys->flows, flow, FLOW_READY);
}

/* Two weights in a row must match, or any two flows on one weight would seem to share a route. */
static void find_predecessor(struct convoys *convoys, struct flow *flow)
{
    const struct stop *stop = stop_at(convoys, flow->weight);
    const bool is_on_route =
        flow->weight && stop->weight == flow->weight && stop->weight_before == flow->last_weight;
    flow->steps_on_route = is_on_route ? (int)smaller(flow->steps_on_route + 1, SURE_STEPS) : 0;
    flow->predecessor = is_on_route ? stop->flow : NULL;
    flow->predecessor_ops = stop->flow_ops;
}

static void record_op(struct convoys *convoys, struct flow *flow, uint64_t pass)
{
    struct stop *stop = stop_at(convoys, flow->weight);
    *stop = (struct stop){flow->weight, flow->last_weight, flow, ++flow->ops, stop->return_ns};
    flow->last_weight = flow->weight;
    flow->last_pass = pass;

    struct chase *chase = &convoys->chase;
    chase->gap += (flow == chase->target) - (flow == chase->chaser);
    chase->ops_left -= flow == chase->chaser;
}

/* A chaser that passes its target, or takes too long, was not on its route after all. */
static bool is_over(const struct chase *chase)
{
    return chase->chaser->last_pass == chase->target->last_pass || chase->gap < -SURE_STEPS ||
           chase->ops_left <= 0;
}

/* How long others would wait for it. */
static int64_t patience_for(const struct convoys *convoys, const struct flow *flow)
{
    return smaller(larger(flow->last_op_ns, LATENESS * convoys->load.return_ns), FLOW_MAX_WAIT_NS);
}

/* Nobody waits for a flow that is habitually late, nor for a rationed user's, since others are
 * ready to take its place. */
static bool is_worth_awaiting(const struct convoys *convoys, const struct flow *flow,
                              const struct flow *companion)
{
    return flow->last_weight && flow->return_ns <= patience_for(convoys, flow) &&
           !flow->user->is_rationed && are_matched(flow->user, companion->user);
}

void convoy_form(struct convoys *convoys, struct flow *const *flows, size_t count, uint64_t pass)
{
    for (size_t i = 0; i < count; i++)
        find_predecessor(convoys, flows[i]);
    for (size_t i = 0; i < count; i++)
        record_op(convoys, flows[i], pass);
    if (convoys->chase.chaser && is_over(&convoys->chase))
        end_chase(convoys);

    const struct flow *lead = flows[0];
    const bool may_wait = convoys->chase.chaser || (count > 1 && convoys->most > 1);
    struct convoy *convoy = TAILQ_FIRST(&convoys->spare);
    int size = 0;
    for (size_t i = 0; convoy && may_wait && i < count; i++) {
        if (is_worth_awaiting(convoys, flows[i], lead)) {
            flows[i]->convoy = convoy;
            size++;
        }
    }
    for (size_t i = 0; i < count; i++)
        flows[i]->companions = flows[i]->convoy ? size : 1;
    if (size == 0)
        return;
    TAILQ_REMOVE(&convoys->spare, convoy, link);
    convoy->pass = pass;
    convoy->away_count = size;
    convoy->quorum = (int)divide_up(size, divide_up(size, convoys->most));
    convoy->patience_ns = patience_for(convoys, lead);
    convoy->hold_ns =
        CONVOY_PATIENCE * larger(lead->last_op_ns + convoys->load.return_ns, NS_PER_MS);
}

/* ---- How many ---- */

/* As in the planner, the lesser of reading and arithmetic is mostly hidden behind the greater. */
static double pass_ns(double read_ns, double arithmetic_ns)
{
    return fmax(read_ns, arithmetic_ns) + fmin(read_ns, arithmetic_ns) / 8;
}

/* A pass that is mostly arithmetic shows only that reading takes no longer. One that was read ahead
 * for leaves it open how much of that time was needed. */
void convoy_measure(struct convoys *convoys, struct convoy_sample sample)
{
    struct convoy_load *load = &convoys->load;
    const int64_t most_ns = sample.pool_ns - sample.arithmetic_ns / 8;
    const int64_t least_ns = 2 * sample.arithmetic_ns < sample.pool_ns ? most_ns : 0;
    load->left_ns -= sample.pool_ns * 7 / 8; /* so that a full pool is not crowded by a trifle */
    const int64_t memory = smaller(++load->passes, MEMORY);
    average(&load->op_ns, sample.arithmetic_ns / (int64_t)sample.ops, memory);
    average(&load->read_ns, clamp(load->read_ns, least_ns, larger(most_ns, 0) + sample.ahead_ns),
            memory);
}

int64_t convoy_spare_ops(const struct convoys *convoys)
{
    return convoys->load.read_ns / (8 * (convoys->load.op_ns + PER_FLOW_NS));
}

/* From one of a flow's results to the next. Either the pool is never idle, and that is a pass for
 * every convoy; or it is one pass, and then the return of that convoy's slowest flow. A lone convoy
 * has its weight read ahead meanwhile. */
static double cycle_ns(const struct convoy_load *load, int flows, int convoys)
{
    const double size = (double)flows / convoys;
    const double read_ns = (double)load->read_ns;
    const double arithmetic_ns = size * (double)load->op_ns;
    const double away_ns = (double)load->return_ns + size * PER_FLOW_NS +
                           1.5 * (double)load->spread_ns * (size - 1) / (size + 1);
    if (convoys == 1)
        return pass_ns(fmax(read_ns - away_ns, read_ns / CACHE_SPEED_UP), arithmetic_ns) + away_ns;
    const double each_ns = pass_ns(read_ns, arithmetic_ns);
    return fmax((convoys + CONTENTION * (convoys - 2)) * each_ns, each_ns + away_ns);
}

static int best_count(const struct convoys *convoys, int flows)
{
    if (is_crowded(convoys))
        return 1;
    int best = (int)smaller(convoys->wanted, flows);
    double best_ns = WORTH_CHANGING * cycle_ns(&convoys->load, flows, best);
    for (int count = 1;; count = (int)smaller(count + 1 + count / 4, flows)) {
        const double ns = cycle_ns(&convoys->load, flows, count);
        if (ns < best_ns) {
            best = count;
            best_ns = ns;
        }
        if (count == flows)
            return best;
    }
}

/* ---- Chasing ---- */

/* How many ops a flow is behind the convoy ahead of it; -1 if it cannot join that one. */
static int64_t gap_of(const struct convoys *convoys, const struct flow *flow)
{
    const struct flow *ahead = flow->predecessor;
    if (!is_on_route(flow) || !ahead || ahead->state == FLOW_IDLE ||
        ahead->last_pass == flow->last_pass ||
        flow->companions + ahead->companions > convoys->most ||
        !is_worth_awaiting(convoys, flow, ahead) || !is_worth_awaiting(convoys, ahead, flow))
        return -1;
    return ahead->last_weight == flow->last_weight ? 0 : ahead->ops - flow->predecessor_ops;
}

/* The closest two convoys are the cheapest to join. But if all are to be one, it is quicker for the
 * one ahead of the widest gap to sweep up the rest. */
static void start_chase(struct convoys *convoys)
{
    struct flow *closest = NULL;
    struct flow *farthest = NULL;
    EACH (flow, flow, &convoys->flows->active, in_active) {
        const int64_t gap = gap_of(convoys, flow);
        if (gap >= 0 && (!closest || gap < gap_of(convoys, closest)))
            closest = flow;
        if (gap >= 0 && (!farthest || gap > gap_of(convoys, farthest)))
            farthest = flow;
    }
    if (!closest)
        return;
    const bool sweeps = convoys->wanted == 1 && gap_of(convoys, farthest->predecessor) >= 0;
    struct flow *chaser = sweeps ? farthest->predecessor : closest;
    const int64_t gap = gap_of(convoys, chaser);
    convoys->chase = (struct chase){chaser, chaser->predecessor, gap, 2 * gap + SPARE_STEPS};
    convoys->deadline_ns = 0;
}

void convoy_survey(struct convoys *convoys, int64_t taken_ns, int64_t elapsed_ns)
{
    int flows = 0;
    double count = 0;
    EACH (flow, flow, &convoys->flows->active, in_active) {
        flows += flow->last_weight != 0;
        count += flow->last_weight ? 1.0 / flow->companions : 0;
    }
    struct convoy_load *load = &convoys->load;
    const double kept = FADING_NS / (double)(FADING_NS + elapsed_ns);
    load->taken_ns = (int64_t)(kept * (double)(load->taken_ns + taken_ns));
    load->left_ns = (int64_t)(kept * (double)(load->left_ns + elapsed_ns));
    if (flows > 0) {
        convoys->wanted = convoys->fixed_count ? convoys->fixed_count : best_count(convoys, flows);
        convoys->most = (int)larger(divide_up(flows, convoys->wanted),
                                    (int64_t)(SIZE_TOLERANCE * flows / convoys->wanted));
    }

    const struct chase *chase = &convoys->chase;
    const bool is_shared = flows_have_several_users(convoys->flows);
    convoys->debt_ns += chase->chaser && is_shared ? elapsed_ns : 0;
    convoys->debt_ns = larger(convoys->debt_ns - elapsed_ns / CONVOY_DEBT_RATIO, 0);
    const bool may_chase = !is_shared || convoys->debt_ns < CONVOY_MAX_DEBT_NS;
    if (chase->chaser &&
        (!may_chase || chase->chaser->state == FLOW_IDLE || chase->target->state == FLOW_IDLE))
        end_chase(convoys);
    if (!chase->chaser && may_chase && count > convoys->wanted + 0.5)
        start_chase(convoys);
}

/* Only a flow that stands to gain gives way. */
struct flow *convoy_choose(const struct convoys *convoys, struct flow *due)
{
    struct flow *chaser = convoys->chase.chaser;
    const bool jumps = chaser && chaser->state == FLOW_READY && is_on_route(due) &&
                       are_matched(due->user, chaser->user);
    return jumps ? chaser : due;
}
