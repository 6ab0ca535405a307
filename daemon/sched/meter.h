/* What the dispatcher has done since the start. It counts work before it answers for it, and any
 * thread may read. */
#ifndef SCHED_METER_H
#define SCHED_METER_H

#include "daemon/sched/pass.h"

enum {
    HISTOGRAM_MAX_BOUNDS = 24
};

/* Bucket i counts values up to unit << i, and the one after the last bound counts the rest. */
struct histogram {
    int64_t unit;
    int bounds;
    counter buckets[HISTOGRAM_MAX_BOUNDS + 1], sum;
};

struct meter {
    counter pulse;           /* moves between any two blocks, and on any mail */
    counter ops, merged_ops; /* the latter joined another op's GEMM */
    counter passes, pauses;
    struct histogram queue_ns, compute_ns, pass_rows;
};

/* Starts from zeroes. */
void meter_init(struct meter *meter);

/* These also add to the usage of the queues and weights involved. */
void meter_start_pass(struct meter *meter, const struct pass *pass);
void meter_end_run(struct meter *meter, struct submission *lead, int64_t began_ns, int64_t now_ns);

#endif
