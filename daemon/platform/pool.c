/* Keeps TBB workers resident as helpers while work flows, and shares items out among them. */
#include "daemon/platform/pool.h"

#include "daemon/platform/arena.h"
#include "daemon/platform/arithmetic.h"
#include "daemon/platform/spin.h"
#include "daemon/platform/tiles.h"

#include <assert.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdlib.h>
#include <unistd.h>

static _Thread_local int own_number; /* of a thread in pool_occupy; any other leads as number 0 */

/* The padding is deliberate: each counter that every thread writes has its own cache line. */
struct pool { // NOLINT(clang-analyzer-optin.performance.Padding)
    struct arena *arena;
    int threads;
    atomic_int helpers; /* spawned, and not yet returned to TBB */
    atomic_bool closing;
    void (*occupation)(void *context, int thread); /* NULL outside pool_occupy */
    void *occupation_context;
    struct pool_work work; /* constant while any of its items is unfinished */
    sem_t finished;        /* posted by a helper that finishes the run's last item */

    /* The run's item count in the upper half, and the claims so far in the lower. One addition
     * reads both, so a slow helper cannot mistake one run for another. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t claims;
    alignas(CACHE_LINE_BYTES) _Atomic int64_t unfinished;
};

static int64_t claims_limit(uint64_t claims)
{
    return (int64_t)(claims >> 32);
}

static int64_t claims_made(uint64_t claims)
{
    return (int64_t)(claims & UINT32_MAX);
}

int64_t pool_unclaimed_items(const struct pool *pool)
{
    uint64_t claims = atomic_load_explicit(&pool->claims, memory_order_relaxed);
    return claims_limit(claims) - claims_made(claims);
}

/* Runs one item, if any is left. */
static bool run_one(struct pool *pool, int thread)
{
    if (pool_unclaimed_items(pool) <= 0)
        return false;
    /* Acquire: pool->work, and all that it points to, as the leader published it. */
    uint64_t claims = atomic_fetch_add_explicit(&pool->claims, 1, memory_order_acquire);
    if (claims_made(claims) >= claims_limit(claims))
        return false;
    pool->work.run_item(pool->work.context, pool->work.first + claims_made(claims), thread);
    return true;
}

/* Returns true to the one caller that accounts for the run's last item. */
static bool report_finished(struct pool *pool, int64_t items)
{
    /* Release these items' results, and acquire everyone else's on behalf of the leader. */
    return atomic_fetch_sub_explicit(&pool->unfinished, items, memory_order_acq_rel) == items;
}

bool pool_help(struct pool *pool, int thread)
{
    if (!run_one(pool, thread))
        return false;
    if (report_finished(pool, 1))
        sem_post(&pool->finished);
    return true;
}

static void help(void *context, int thread)
{
    struct pool *pool = context;
    /* ThreadSanitizer cannot see into TBB. This load shows it that the leader's writes came first.
     */
    assert(atomic_load(&pool->helpers) > 0);
    struct spin spin = spin_start();
    do {
        int64_t done = 0;
        while (run_one(pool, thread))
            done++;
        if (done > 0) {
            if (report_finished(pool, done))
                sem_post(&pool->finished);
            spin = spin_start();
        }
    } while (!atomic_load(&pool->closing) && spin_again(&spin));
    tiles_release();
    atomic_fetch_sub(&pool->helpers, 1);
}

static void summon_helpers(struct pool *pool)
{
    int64_t wanted = pool->occupation ? 0 : smaller(pool_unclaimed_items(pool), pool->threads) - 1;
    for (int64_t present = atomic_load(&pool->helpers); present < wanted; present++) {
        atomic_fetch_add(&pool->helpers, 1);
        arena_spawn(pool->arena, help, pool);
    }
}

static void await_helpers(struct pool *pool)
{
    struct spin spin = spin_start();
    do {
        if (sem_trywait(&pool->finished) == 0)
            return;
    } while (spin_again(&spin));
    while (sem_wait(&pool->finished) != 0)
        continue; /* interrupted by a signal */
}

int64_t pool_run(struct pool *pool, const struct pool_work *work)
{
    int64_t items = work->end - work->first;
    if (items == 1) {
        work->run_item(work->context, work->first, own_number);
        return work->end;
    }

    /* The leader counts as one more item, so that the run cannot end while it is still busy. */
    pool->work = *work;
    atomic_store_explicit(&pool->unfinished, items + 1, memory_order_relaxed);
    atomic_store_explicit(&pool->claims, (uint64_t)items << 32, memory_order_release);

    int64_t done = 0;
    do {
        summon_helpers(pool); /* each time, as one may have left just as the run began */
        if (!run_one(pool, own_number))
            break;
        done++;
    } while (pool_unclaimed_items(pool) > 0 && !pool_brake_is_on(work->brake));

    int64_t claimed = smaller(claims_made(atomic_exchange(&pool->claims, 0)), items);
    if (!report_finished(pool, 1 + done + (items - claimed)))
        await_helpers(pool);
    return work->first + claimed;
}

static void for_each(void *pool, int64_t first, int64_t end, item_function *run, void *context)
{
    pool_run(pool, &(struct pool_work){run, context, first, end, NULL});
}

struct executor pool_executor(struct pool *pool)
{
    return (struct executor){for_each, pool};
}

struct pool *pool_create(int threads, const struct id_set *affinities)
{
    struct pool *pool = aligned_alloc(alignof(struct pool), sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (struct pool){.arena = arena_create(threads, affinities), .threads = threads};
    if (!pool->arena) {
        free(pool);
        return NULL;
    }
    sem_init(&pool->finished, 0, 0);
    return pool;
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    arena_destroy(pool->arena);
    assert(atomic_load(&pool->helpers) == 0); /* which also shows ThreadSanitizer that they left */
    sem_destroy(&pool->finished);
    free(pool);
}

int pool_threads(const struct pool *pool)
{
    return pool->threads;
}

static void occupy(void *context, int thread)
{
    struct pool *pool = context;
    assert(atomic_load(&pool->helpers) > 0); /* as in help */
    own_number = thread;
    pool->occupation(pool->occupation_context, thread);
    tiles_release();
    atomic_fetch_sub(&pool->helpers, 1);
}

static void occupy_first_slot(void *pool)
{
    occupy(pool, 0);
}

void pool_occupy(struct pool *pool, void (*function)(void *context, int thread), void *context)
{
    pool->occupation = function;
    pool->occupation_context = context;
    atomic_fetch_add(&pool->helpers, pool->threads);
    for (int i = 1; i < pool->threads; i++)
        arena_spawn(pool->arena, occupy, pool);
    arena_enter(pool->arena, occupy_first_slot, pool);
    while (atomic_load(&pool->helpers) > 0)
        usleep(100);
    pool->occupation = NULL;
}
