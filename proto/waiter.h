/* How both ends of a ring wait awake before they sleep, since waking costs more than a small
 * matmul.
 *
 *     waiter_begin(&waiter, patience_ns, peer_is_elsewhere);
 *     while (!ready() && waiter_again(&waiter))
 *         continue;
 *
 * A waiter keeps its core only for a peer that is on another, and has been quick of late.
 * Otherwise it yields, because the thread that it waits for may need this very core. But a yield to
 * a busy thread lasts a whole time slice, which a sleeper's wake-up would have cut short. So each
 * yield that comes back late buys a longer spell of going straight to sleep. */
#ifndef PROTO_WAITER_H
#define PROTO_WAITER_H

#include <stdbool.h>
#include <stdint.h>

/* A client's patience. Beside a longer op, being woken costs little. */
#define WAITER_CLIENT_NS INT64_C(400000)

/* It starts as zeroes, and learns from one wait to the next. */
struct waiter {
    int64_t began_ns, now_ns;
    int64_t pause_ns, yield_ns; /* how far into this wait each lasts */
    bool gave_up;
    int streak;            /* of quick waits; a slow one halves it */
    int spell, spell_left; /* in waits */
};

/* It stays awake for at most `patience_ns`. A yield that returns within that time does not count
 * as late, since it may have been the peer that had the core. */
void waiter_begin(struct waiter *waiter, int64_t patience_ns, bool peer_is_elsewhere);

/* Lets a moment pass. Returns false when it is time to sleep instead. */
bool waiter_again(struct waiter *waiter);

#endif
