/* The thread that leads the pool. It takes submissions from its mailbox and straight from the
 * rings, and runs them in the order that the policy gives. */
#ifndef SCHED_DISPATCHER_H
#define SCHED_DISPATCHER_H

#include "daemon/sched/mailbox.h"
#include "daemon/sched/meter.h"
#include "daemon/sched/runner.h"

struct dispatcher;

/* Borrows all three. Returns NULL and sets errno on failure. */
struct dispatcher *dispatcher_start(struct engine *engine, struct pool *pool,
                                    struct mailbox *mailbox);

/* Closes the mailbox, and waits for the submissions in it to finish. Every queue must have had its
 * close_submission. */
void dispatcher_stop(struct dispatcher *dispatcher);

const struct meter *dispatcher_meter(const struct dispatcher *dispatcher);

#endif
