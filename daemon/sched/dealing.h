/* Gives the workers their orders. For the holder of the schedule's lock.
 *
 * A pass does not pause as a whole. Its workers are given other orders, which they find between two
 * tasks, and it then waits until it gets them back. */
#ifndef SCHED_DEALING_H
#define SCHED_DEALING_H

#include "daemon/sched/schedule.h"

/* Opens passes for those who are due, and deals the workers out, as the worker `self`. Returns
 * whether it gave any orders. */
bool dealing_run(struct schedule *schedule, int self);

/* Whether every worker is busy with long tasks, so that a request may wait for a while unheard. */
bool dealing_is_occupied(const struct schedule *schedule);

#endif
