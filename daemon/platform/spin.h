/* Waiting awake for a short while, because waking a sleeping core costs more than a small matmul.
 *
 *     struct spin spin = spin_start();
 *     while (!ready() && spin_again(&spin))
 *         continue;
 */
#ifndef PLATFORM_SPIN_H
#define PLATFORM_SPIN_H

#include "daemon/platform/clock.h"

#include <sched.h>
#include <stdbool.h>

/* Covers a client's own work between two calls, such as a layer's attention in PyTorch. It is also
 * less than a server's time slice, so one yield that loses the core to a busy thread ends the spin.
 */
#define SPIN_NS INT64_C(2000000)

struct spin {
    int64_t deadline_ns;
};

static inline struct spin spin_start(void)
{
    return (struct spin){.deadline_ns = clock_now_ns() + SPIN_NS};
}

/* Yields, since the loop or a client may need this very core to produce the next job.
 * Returns false when it is time to sleep instead. */
static inline bool spin_again(const struct spin *spin)
{
    sched_yield();
    return clock_now_ns() < spin->deadline_ns;
}

#endif
