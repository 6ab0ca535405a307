/* The worker threads. One thread at a time, the leader, hands them numbered items and joins in.
 *
 * Threads claim items from a counter and never wait for one another, so a run completes even if
 * TBB provides no helper at all. */
#ifndef PLATFORM_POOL_H
#define PLATFORM_POOL_H

#include "daemon/platform/executor.h"
#include "daemon/platform/id_set.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    POOL_MAX_THREADS = 1024,
    CACHE_LINE_BYTES = 64
};

struct pool;

/* The leader asks this between its items. Once it is on, it must stay on for the rest of the run.
 */
struct pool_brake {
    bool (*is_on)(void *context);
    void *context;
};

struct pool_work {
    item_function *run_item; /* its `thread` is below pool_threads() */
    void *context;
    int64_t first, end;             /* fewer than 2^31 items */
    const struct pool_brake *brake; /* stops the run from handing out more items; may be NULL */
};

/* `threads` counts the leader. `affinities` has a set per thread and is copied, or is NULL.
 * Returns NULL when out of memory. */
struct pool *pool_create(int threads, const struct id_set *affinities);
void pool_destroy(struct pool *pool);

int pool_threads(const struct pool *pool);

/* Has every thread call function, this one as number 0, and returns when they all have returned.
 * Meanwhile any one of them at a time may lead, and it is for the others to come and help. */
void pool_occupy(struct pool *pool, void (*function)(void *context, int thread), void *context);

/* For such helpers. The second runs one item, and returns false if there is none. */
int64_t pool_unclaimed_items(const struct pool *pool);
bool pool_help(struct pool *pool, int thread);

/* Runs the items from work->first up to the number returned, which is work->end unless stopped. */
int64_t pool_run(struct pool *pool, const struct pool_work *work);

/* For the leader to use. */
struct executor pool_executor(struct pool *pool);

static inline bool pool_brake_is_on(const struct pool_brake *brake)
{
    return brake && brake->is_on(brake->context);
}

#endif
