/* Everything that touches TBB, which has no C interface. */
#include "daemon/platform/arena.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <exception>
#include <optional>
#include <sched.h>
#include <vector>

/* TBB has one limit for the process, by default a thread for each CPU. It must suit the largest
 * arena, and be no higher, or TBB starts threads that find no slot. */
static void allow_threads(int count)
{
    static std::optional<tbb::global_control> limit;
    static int allowed = 0;
    if (count > allowed) {
        limit.emplace(tbb::global_control::max_allowed_parallelism, count);
        allowed = count;
    }
}

struct arena final {
    arena(int slots, const id_set *per_slot)
        : threads(slots), affinities(per_slot, per_slot ? per_slot + slots : per_slot)
    {
        threads.initialize();
    }

    /* TBB may give a worker another slot each time it returns, so pinning goes by the slot. */
    int occupy_slot() const
    {
        static thread_local const id_set *pinned_to = nullptr;
        const int slot = tbb::this_task_arena::current_thread_index();
        if (!affinities.empty() && pinned_to != &affinities[slot]) {
            pinned_to = &affinities[slot];
            id_set_set_affinity(pinned_to);
        }
        return slot;
    }

    tbb::task_arena threads;
    std::atomic<int> unfinished{0}; /* a task_group cannot hold enqueued tasks in oneTBB 2021.5 */
    std::vector<id_set> affinities;
};

arena *arena_create(int slots, const id_set *affinities)
{
    try {
        allow_threads(slots);
        return new arena(slots, affinities);
    } catch (const std::exception &) {
        return nullptr;
    }
}

void arena_destroy(arena *arena)
{
    while (arena->unfinished > 0)
        sched_yield();
    delete arena;
}

void arena_enter(arena *arena, void (*function)(void *), void *context)
{
    arena->threads.execute([=] {
        arena->occupy_slot();
        function(context);
    });
}

void arena_spawn(arena *arena, void (*function)(void *, int), void *context)
{
    arena->unfinished++;
    arena->threads.enqueue([=] {
        function(context, arena->occupy_slot());
        arena->unfinished--;
    });
}
