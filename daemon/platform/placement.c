/* Combines the operator's wishes with the affinity mask, the NUMA topology and the cgroup. */
#include "daemon/platform/placement.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/cgroup.h"
#include "daemon/platform/clock.h"
#include "daemon/platform/pages.h"
#include "daemon/platform/topology.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MANY_CORES = 16,
    CORES_PER_SPARE = 8
};

/* ---- Deciding ---- */

bool placement_is_impossible(const struct placement_request *request, const char *root)
{
    EACH_ID (node, &request->nodes)
        if (!topology_node_is_memory_only(root, node))
            return false;
    return id_set_count(&request->nodes) > 0 && id_set_count(&request->cpus) == 0;
}

static bool check_request(const struct placement_request *request, const char *root,
                          const struct id_set *allowed, struct failure *failure)
{
    if (placement_is_impossible(request, root))
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "NUMA node %s has memory but no CPUs; run no daemon for it, or lend it some of "
                    "another node's with --cpus",
                    id_set_format(&request->nodes).text);
    const struct id_set online = topology_nodes(root);
    EACH_ID (node, &request->nodes)
        if (!id_set_has(&online, node))
            return FAIL(failure, AMXGEMM_ERR_INVALID,
                        "there is no NUMA node %d; this machine has %s", node,
                        id_set_format(&online).text);
    EACH_ID (cpu, &request->cpus)
        if (!id_set_has(allowed, cpu))
            return FAIL(failure, AMXGEMM_ERR_INVALID,
                        "CPU %d is offline or outside this process's affinity mask", cpu);
    return true;
}

static struct id_set choose_nodes(const struct placement_request *request, const char *root,
                                  struct id_set usable)
{
    if (id_set_count(&request->nodes) > 0)
        return request->nodes;
    const int first_cpu = id_set_next(&usable, 0);
    const struct id_set online = topology_nodes(root);
    const struct id_set with_memory = topology_memory_nodes(root);
    struct id_set chosen = {0};
    int first = 0;
    EACH_ID (node, &online) {
        const struct id_set all_cpus = topology_node_cpus(root, node);
        const struct id_set cpus = id_set_take(&usable, &all_cpus);
        first = id_set_has(&cpus, first_cpu) ? node : first;
        if (request->spans_all && id_set_has(&with_memory, node) && id_set_count(&cpus) > 0)
            id_set_add(&chosen, node);
    }
    return id_set_count(&chosen) > 0 ? chosen : id_set_of(first);
}

static struct id_set cpus_of_nodes(const char *root, const struct id_set *nodes,
                                   struct id_set usable)
{
    struct id_set cpus = {0};
    EACH_ID (node, nodes) {
        const struct id_set all_cpus = topology_node_cpus(root, node);
        const struct id_set own = id_set_take(&usable, &all_cpus);
        EACH_ID (cpu, &own)
            id_set_add(&cpus, cpu);
    }
    return cpus;
}

/* If none has memory for us, they all stay. Binding then fails, and the daemon serves unbound. */
static void drop_memoryless_nodes(struct placement *placement, const char *root)
{
    const struct id_set with_memory = topology_memory_nodes(root);
    struct id_set rest = placement->nodes;
    const struct id_set usable = id_set_take(&rest, &with_memory);
    if (id_set_count(&usable) > 0) {
        placement->nodes = usable;
        placement->memoryless_nodes = rest;
    }
}

/* The first home also gets the CPUs that are on none of our nodes: those of a dropped node, and
 * any that the operator lists. */
static void find_homes(struct placement *placement, const char *root, struct id_set usable)
{
    placement->homes->node = id_set_next(&placement->nodes, 0);
    EACH_ID (node, &placement->nodes) {
        const struct id_set all_cpus = topology_node_cpus(root, node);
        const struct id_set cpus = id_set_take(&usable, &all_cpus);
        if (id_set_count(&cpus) > 0)
            placement->homes[placement->home_count++] = (struct home){node, .cpus = cpus};
    }
    placement->home_count = (int)larger(placement->home_count, 1);
    EACH_ID (cpu, &usable)
        id_set_add(&placement->homes->cpus, cpu);
    for (struct home *home = placement->homes; home < placement->homes + placement->home_count;
         home++) {
        home->cores = topology_count_cores(root, home->cpus);
        EACH_ID (cpu, &home->cpus)
            id_set_add(&placement->cpus, cpu);
    }
}

static int count_cores(const struct placement *placement)
{
    int cores = 0;
    for (int i = 0; i < placement->home_count; i++)
        cores += placement->homes[i].cores;
    return cores;
}

/* A pass ends with its last task, so a client or the kernel on a worker's core holds it up. On a
 * large node, fewer cores than all of them already take all of its bandwidth. */
static int default_threads(const struct placement *placement, bool is_listed)
{
    int threads = 0;
    for (int i = 0; i < placement->home_count; i++) {
        const int cores = placement->homes[i].cores;
        threads += is_listed || cores < MANY_CORES ? cores : cores - cores / CORES_PER_SPARE;
    }
    return threads;
}

void placement_assign_workers(struct placement *placement, int threads)
{
    placement->threads = threads;
    placement->home_count = (int)smaller(placement->home_count, threads);
    for (int i = 0; i < placement->home_count; i++)
        placement->homes[i].threads = 0;
    const int cores = count_cores(placement);
    assert(cores > 0);
    for (int worker = 0, turn = 0; worker < threads; turn++) {
        struct home *home = &placement->homes[turn % placement->home_count];
        if (home->threads < home->cores * (1 + worker / cores)) {
            home->threads++;
            placement->home_of[worker++] = turn % placement->home_count;
        }
    }
}

bool placement_plan(struct placement *placement, const struct placement_request *request,
                    const char *root, const struct id_set *allowed, struct failure *failure)
{
    if (!check_request(request, root, allowed, failure))
        return false;
    const bool is_listed = id_set_count(&request->cpus) > 0;
    const struct id_set *usable = is_listed ? &request->cpus : allowed;
    const struct id_set online = topology_nodes(root);
    *placement = (struct placement){.nodes = choose_nodes(request, root, *usable),
                                    .is_whole_machine = id_set_count(&online) == 1};
    if (id_set_count(&placement->nodes) > PLACEMENT_MAX_NODES)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "one daemon spans at most %d NUMA nodes, not %d; list fewer",
                    PLACEMENT_MAX_NODES, id_set_count(&placement->nodes));
    const struct id_set cpus =
        is_listed ? *usable : cpus_of_nodes(root, &placement->nodes, *usable);
    if (id_set_count(&cpus) == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "NUMA node %s has no CPU in this process's affinity mask",
                    id_set_format(&placement->nodes).text);
    drop_memoryless_nodes(placement, root);
    find_homes(placement, root, cpus);

    const int64_t fitting =
        smaller(default_threads(placement, is_listed), cgroup_read_limits(root).cpus);
    placement_assign_workers(placement, request->threads ? request->threads
                                                         : (int)smaller(fitting, POOL_MAX_THREADS));
    return true;
}

/* Each worker gets its own core when its home has exactly one for each. With fewer workers, as
 * on a large node or under a quota, the kernel knows better than we do which cores are free. */
bool placement_find_affinities(const struct placement *placement, const char *root,
                               struct id_set *affinities)
{
    if (id_set_count(&placement->nodes) == 1 && placement->homes->cores != placement->threads)
        return false;
    for (int i = 0; i < placement->home_count; i++) {
        const struct home *home = &placement->homes[i];
        struct id_set cpus = home->cpus;
        for (int worker = 0; worker < placement->threads; worker++)
            if (placement->home_of[worker] == i)
                affinities[worker] =
                    home->threads == home->cores ? topology_take_core(root, &cpus) : cpus;
    }
    return true;
}

/* ---- Acting ---- */

bool placement_apply(struct placement *placement, const struct placement_request *request,
                     struct failure *failure)
{
    struct id_set allowed;
    if (!id_set_get_affinity(&allowed))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot read the affinity mask: %m");
    if (!placement_plan(placement, request, "", &allowed, failure))
        return false;
    if (!id_set_set_affinity(&placement->cpus))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot set the affinity mask: %m");
    placement->bind_errno = pages_bind_thread(&placement->nodes);
    return true;
}

struct start_barrier {
    atomic_int absent;
    int64_t deadline_ns;
};

/* TBB starts a thread only while work is unclaimed, so each waits here until all have started. */
static void wait_at_barrier(void *context, int64_t block, int thread)
{
    (void)block, (void)thread;
    struct start_barrier *barrier = context;
    barrier->absent--;
    while (barrier->absent > 0 && clock_now_ns() < barrier->deadline_ns)
        usleep(100);
}

struct pool *placement_create_pool(const struct placement *placement)
{
    struct id_set *affinities = calloc(placement->threads, sizeof *affinities);
    if (!affinities)
        return NULL;
    const bool is_pinned = placement_find_affinities(placement, "", affinities);
    struct pool *pool = pool_create(placement->threads, is_pinned ? affinities : NULL);
    free(affinities);
    struct start_barrier barrier = {placement->threads, clock_now_ns() + NS_PER_SECOND};
    if (pool)
        pool_run(pool, &(struct pool_work){wait_at_barrier, &barrier, .end = placement->threads});
    return pool;
}
