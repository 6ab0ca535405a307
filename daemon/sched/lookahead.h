/* While a client does its own work, the idle workers read the weights that it is likely to want
 * next into their caches, each the part that will be its lane. They only prefetch, which cannot
 * fault, so nothing here keeps a weight alive or is harmed by being out of date. */
#ifndef SCHED_LOOKAHEAD_H
#define SCHED_LOOKAHEAD_H

#include "daemon/sched/pass.h"

enum {
    LOOKAHEAD_WEIGHTS = 3 /* of one pass, as for Q, K and V */
};

/* What the latest pass that a weight led has read, and which weight came after it. */
struct footprint {
    uint64_t weight, next_weight;
    bool is_habit; /* the same came after it twice running */
    int lanes;     /* 0 if its workers had none of their own */
    int home;
    struct byte_range ranges[LOOKAHEAD_WEIGHTS];
    const struct content *content; /* the first, which may be gone */
};

struct lookahead { // NOLINT(clang-analyzer-optin.performance.Padding)
    /* What the workers should read now. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t version;
    atomic_int lanes, home;
    _Atomic(const char *) data[LOOKAHEAD_WEIGHTS];
    _Atomic int64_t bytes[LOOKAHEAD_WEIGHTS];
    int64_t cache_bytes; /* that a worker may fill */

    alignas(CACHE_LINE_BYTES) uint64_t weight; /* whose pass that is for; or 0 */
    int64_t began_ns;
    struct footprint footprints[CONVOY_STOPS];
};

/* How far one worker has come. It starts as zeroes. */
struct lookahead_cursor {
    uint32_t version;
    int lanes, lane;   /* of its own home's */
    bool is_backwards; /* in the lane of a worker that has not come */
    struct byte_range ranges[LOOKAHEAD_WEIGHTS];
    int64_t from, to; /* in the ranges, laid end to end */
    int64_t room;
};

/* For the holder of the schedule's lock. The first returns for how long the pass was read ahead
 * for. Any but the expected one stops the reading. */
int64_t lookahead_note_pass(struct lookahead *lookahead, const struct pass *pass, int lanes);
void lookahead_start(struct lookahead *lookahead, const struct queues *queues, uint64_t last_weight,
                     int64_t now_ns);

/* For a worker that has begun to multiply, which reads the rest for itself. */
static inline void lookahead_stop(const struct lookahead *lookahead,
                                  struct lookahead_cursor *cursor)
{
    cursor->version = atomic_load_explicit(&lookahead->version, memory_order_relaxed);
    cursor->room = 0;
}

/* The next few lines that a worker should prefetch; no bytes if there are none. A pass of one lane
 * will go to the worker that `is_listening`. */
struct byte_range lookahead_next(const struct lookahead *lookahead, struct lookahead_cursor *cursor,
                                 struct seats *seats, int worker, bool is_listening);

#endif
