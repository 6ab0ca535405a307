/* What the workers have done since the start. Work is counted before it is answered for, under the
 * schedule's lock, and any thread may read. */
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
    counter pulse;           /* moves during work and on any mail, unless a worker is stuck */
    counter ops, merged_ops; /* the latter joined another op's GEMM */
    counter passes, pauses;
    struct histogram queue_ns, compute_ns, pass_rows;
};

/* Starts from zeroes. */
void meter_init(struct meter *meter);

/* The first two add to the usage of the queues and weights involved. Times are the pool's. */
void meter_open_pass(struct meter *meter, const struct pass *pass);
void meter_charge_pass(const struct pass *pass, int64_t ns);
void meter_close_pass(struct meter *meter, int64_t ns);

/* Counts an op that skipped the schedule as a whole pass, which did not wait. */
void meter_count_bypass(struct meter *meter, const struct submission *submission, int64_t ns);

#endif
