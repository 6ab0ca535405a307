/* Some ops take less time than scheduling them would. While nobody else is using the pool there is
 * nothing to decide, and the worker that admits such an op runs it, with the schedule's lock. */
#ifndef SCHED_BYPASS_H
#define SCHED_BYPASS_H

#include "daemon/sched/schedule.h"

/* Returns false, having done nothing, if the submission must be queued. */
bool bypass_run(struct schedule *schedule, struct submission *submission, int worker);

#endif
