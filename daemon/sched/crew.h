/* Which worker is on which pass. A worker has a *seat*, where it finds its latest order between any
 * two tasks. Those with orders for one pass are its *crew*, and the rest are free.
 *
 * Orders go to the free workers with the lowest numbers. So the same ones read the same part of a
 * weight each time, and those that are not needed fall asleep. */
#ifndef SCHED_CREW_H
#define SCHED_CREW_H

#include "daemon/platform/placement.h"

#include <stdalign.h>
#include <sys/queue.h>

enum {
    CREW_SET_WORDS = POOL_MAX_THREADS / 64,
    CREW_NOBODY = -1,
    CREW_HELP = -1 /* for a lane: take items of the pool's loop instead */
};

struct pass;

struct order {
    struct pass *pass; /* NULL for none */
    int lane;
};

/* A cache line for each thread that writes. */
struct seat { // NOLINT(clang-analyzer-optin.performance.Padding)
    /* A worker that reads half of one order and half of the next comes to no harm; see round.h. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t orders;
    _Atomic(struct pass *) pass;
    atomic_int lane;
    int home; /* which never changes */

    /* The worker's. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t finished; /* the order that it is through with */
    _Atomic uint64_t tasks;                              /* begun and ended, so odd during one */
    _Atomic int64_t lost_ns;                             /* in which others had its core */
    _Atomic uint32_t lookahead;                          /* the latest that it has begun */

    /* The schedule's. */
    alignas(CACHE_LINE_BYTES) struct crew *crew; /* NULL if it is free, or has not yet arrived */
    LIST_ENTRY(seat) link;
    uint64_t tasks_at_pulse;
    uint32_t orders_at_pulse;
};

/* It starts as zeroes. */
struct crew {
    LIST_HEAD(, seat) seats;
    int size;
};

struct seats { // NOLINT(clang-analyzer-optin.performance.Padding)
    struct seat *all;
    int count, words, homes;

    /* Sets of workers, a bit for each. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t leaving[CREW_SET_WORDS];
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t asleep[CREW_SET_WORDS];
    _Atomic uint64_t to_wake[CREW_SET_WORDS];
    alignas(CACHE_LINE_BYTES) uint64_t free[CREW_SET_WORDS];
    int free_count;
    atomic_uint fence; /* changing it is one, that ThreadSanitizer understands */
};

/* Starts from zeroes. Returns false when out of memory. */
bool seats_open(struct seats *seats, int count);
void seats_close(struct seats *seats);

/* Before any worker starts. Without this, all have one home. */
void seats_place(struct seats *seats, const struct placement *placement);

/* ---- For the holder of the schedule's lock ---- */

/* Frees the workers that have left their crews, and tells `on_loss` of each. */
void seats_collect(struct seats *seats, void (*on_loss)(struct crew *crew, void *context),
                   void *context);

static inline bool seats_is_free(const struct seats *seats, int worker)
{
    return seats->free[worker / 64] >> worker % 64 & 1;
}

/* The lowest free worker from this number on, or CREW_NOBODY. */
int seats_next_free(const struct seats *seats, int from);

/* Gives a worker an order, which takes it off any other crew. */
void crew_add(struct crew *crew, struct seats *seats, int worker, struct order order);

/* For when its round has ended, which the workers find out for themselves. */
void crew_dismiss(struct crew *crew, struct seats *seats);

/* After orders: marks for waking the sleepers that have one. If `needs_listener` and every free
 * worker is asleep, one of those too. */
void seats_mark_sleepers(struct seats *seats, bool needs_listener);

/* Whether every worker that had something to do, when this last returned true, has moved since. */
bool seats_have_all_moved(struct seats *seats);

/* ---- For any worker ---- */

/* Says that it is through with this order. Its first, before any, is number 0. */
void seats_leave(struct seats *seats, int worker, uint32_t order);

/* Returns false if it has an order after this one. Otherwise it must sleep until it is woken. */
bool seats_fall_asleep(struct seats *seats, int worker, uint32_t order);

/* A worker that the caller must now wake, or CREW_NOBODY. */
int seats_take_sleeper(struct seats *seats);

#endif
