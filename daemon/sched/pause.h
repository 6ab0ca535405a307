/* The policy's rules for preemption. A pass can pause only between two tasks, so they also say how
 * short those should be. */
#ifndef SCHED_PAUSE_H
#define SCHED_PAUSE_H

#include "daemon/sched/convoy.h"

/* A long op pauses for a flow that is due after a *slice*: about as long as that flow's ops take.
 */
#define PAUSE_MIN_SLICE_NS INT64_C(200000)
#define PAUSE_MAX_SLICE_NS INT64_C(50000000)

/* The shortest slices among the flows that a run has kept waiting for too long; 0 for none. */
struct overrun {
    int64_t own_ns;   /* of the lead's user */
    int64_t other_ns; /* of any other */
};

/* How often a run that this flow leads should be able to pause; 0 if that does not matter. */
int64_t pause_task_ns(const struct flow *flow);

/* Whether the user's passes should merge few rows, since even their shortest tasks have lately
 * held up another user. */
bool pause_is_narrowed(const struct policy *policy, const struct user *user);

/* The rest is for policy.c. The first is called at each chance to pause, and at the end of a run.
 */
struct overrun pause_poll(struct policy *policy, int64_t now_ns);
void pause_review_run(struct policy *policy, struct overrun overrun, bool completed,
                      int64_t now_ns);
void pause_review_tasks(struct task_limit *limit, int64_t slice_ns, int64_t now_ns);

#endif
