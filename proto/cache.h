/* The state of a segment that a client keeps only for reuse (WIRE_ATTACH_CACHE). It is the
 * segment's first word, and lets the daemon take idle memory back from a client that has no thread
 * to do it with.
 *
 * The client takes an idle segment, and the daemon evicts one, by a compare-and-swap, so only one
 * of them can have it. */
#ifndef PROTO_CACHE_H
#define PROTO_CACHE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    CACHE_EVICTED, /* 0, so that freed pages go on saying it */
    CACHE_IN_USE,
    CACHE_IDLE,
    CACHE_STALE,            /* the daemon has seen it idle, and nobody has used it since */
    CACHE_HEADER_BYTES = 64 /* the state has a cache line to itself */
};

typedef _Atomic uint32_t cache_state;

/* Moves an idle or stale segment to another state. Returns false if it is neither. */
static inline bool cache_claim(cache_state *state, uint32_t next)
{
    uint32_t seen = CACHE_IDLE;
    return atomic_compare_exchange_strong(state, &seen, next) ||
           (seen == CACHE_STALE && atomic_compare_exchange_strong(state, &seen, next));
}

#endif
