/* Puts every thread of the pool to work as a worker (see worker.h), on the submissions that come
 * from the mailbox and straight from the rings. To the rest of the daemon, "the dispatcher" is
 * whichever of them holds the schedule's lock, or is calling a submission's function. One of each
 * runs at a time. */
#ifndef SCHED_DISPATCHER_H
#define SCHED_DISPATCHER_H

#include "daemon/gemm/engine.h"
#include "daemon/sched/mailbox.h"
#include "daemon/sched/meter.h"

struct dispatcher;

/* The memory that one takes; see schedule_bytes. */
int64_t dispatcher_bytes(int threads);

/* Borrows all four. Returns NULL and sets errno on failure. */
struct dispatcher *dispatcher_start(struct engine *engine, struct pool *pool,
                                    const struct placement *placement, struct mailbox *mailbox);

/* Closes the mailbox, and waits for the submissions in it to finish. Every queue must have had its
 * close_submission. */
void dispatcher_stop(struct dispatcher *dispatcher);

const struct meter *dispatcher_meter(const struct dispatcher *dispatcher);

#endif
