/* How many workers a pass repays, and how its jobs are cut up for them. No choice here changes any
 * bit of a result. For the holder of the schedule's lock. */
#ifndef SCHED_SIZING_H
#define SCHED_SIZING_H

#include "daemon/sched/pass.h"

/* For a pass whose jobs have just started, while `rivals` other passes are open or could be. Sets
 * its width, lanes and arithmetic_ns. Returns whether each worker has a lane of its own. */
bool sizing_plan(struct pass *pass, int threads, int rivals);

/* Between rounds: cuts its tasks down to about `limit_ns`, or with 0 leaves them, and sets task_ns.
 */
void sizing_fit_tasks(struct pass *pass, int64_t limit_ns);

#endif
