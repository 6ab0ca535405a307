/* Keeps the lists of active flows and users, and each user's line of ready flows. */
#include "daemon/sched/flow.h"

enum {
    MOST_OVERTAKEN = 32
};

void flows_init(struct flows *flows)
{
    TAILQ_INIT(&flows->active);
    TAILQ_INIT(&flows->users);
}

static bool is_busy(enum flow_state state)
{
    return state != FLOW_IDLE && state != FLOW_AWAY;
}

/* A flow that comes back has just been charged, so its place is at the end or near it. In a
 * long line it may be left a little too far back, which its vtime makes up for the next time. */
static void get_in_line(struct flow *flow)
{
    struct flow_list *ready = &flow->user->ready;
    struct flow *ahead = TAILQ_LAST(ready, flow_list);
    if (ahead && flow->vtime_ns < TAILQ_FIRST(ready)->vtime_ns)
        ahead = NULL;
    for (int i = 0; i < MOST_OVERTAKEN && ahead && ahead->vtime_ns > flow->vtime_ns; i++)
        ahead = TAILQ_PREV(ahead, flow_list, in_line);
    if (ahead)
        TAILQ_INSERT_AFTER(ready, ahead, flow, in_line);
    else
        TAILQ_INSERT_HEAD(ready, flow, in_line);
}

static void activate(struct flows *flows, struct flow *flow)
{
    struct user *user = flow->user;
    TAILQ_INSERT_TAIL(&flows->active, flow, in_active);
    flows->active_count++;
    user->flow_shares = flow->share + (user->active_flows > 0 ? user->flow_shares : 0);
    if (user->active_flows++ > 0)
        return;
    TAILQ_INIT(&user->ready);
    TAILQ_INSERT_TAIL(&flows->users, user, link);
}

static void deactivate(struct flows *flows, struct flow *flow)
{
    TAILQ_REMOVE(&flows->active, flow, in_active);
    if (flow->user->awaited == flow)
        flow->user->awaited = NULL;
    flows->active_count--;
    flow->user->flow_shares -= flow->share;
    if (--flow->user->active_flows == 0)
        TAILQ_REMOVE(&flows->users, flow->user, link);
}

void flow_set_state(struct flows *flows, struct flow *flow, enum flow_state state)
{
    struct user *user = flow->user;
    const enum flow_state old = flow->state;
    if (state == old)
        return;
    flow->state = state;
    user->busy_flows += is_busy(state) - is_busy(old);
    flows->ready_count += (state == FLOW_READY) - (old == FLOW_READY);

    if (old == FLOW_IDLE)
        activate(flows, flow);
    else if (old == FLOW_READY)
        TAILQ_REMOVE(&user->ready, flow, in_line);
    if (state == FLOW_IDLE)
        deactivate(flows, flow);
    else if (state == FLOW_READY)
        get_in_line(flow);
}
