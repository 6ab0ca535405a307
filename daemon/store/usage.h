/* The work done for one client, or on one weight. */
#ifndef STORE_USAGE_H
#define STORE_USAGE_H

#include <stdatomic.h>
#include <stdint.h>

/* Only one thread at a time writes a counter, so adding needs no locked instruction. */
typedef _Atomic int64_t counter;

static inline void counter_add(counter *total, int64_t more)
{
    int64_t value = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, value + more, memory_order_relaxed);
}

struct usage {
    counter ops, rows, compute_ns;
};

#endif
