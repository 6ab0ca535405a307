/* Combines the operator's wishes with the affinity mask, the NUMA topology and the cgroup. */
#include "daemon/platform/placement.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/cgroup.h"
#include "daemon/platform/clock.h"
#include "daemon/platform/topology.h"

#include <errno.h>
#include <numa.h>
#include <numaif.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MANY_CORES = 16,
    CORES_PER_SPARE = 8
};

/* A kernel without NUMA has one node, number 0. */
static int node_of_cpu(int cpu)
{
    return (int)larger(numa_node_of_cpu(cpu), 0);
}

/* CPUs that the operator lists are taken as they are, on whatever node; otherwise only the node's.
 */
static bool choose_cpus(struct placement *placement, const struct placement_request *request,
                        struct failure *failure)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot read the affinity mask: %m");

    bool listed = CPU_COUNT(&request->cpus) > 0;
    placement->node = request->node;
    CPU_ZERO(&placement->cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, listed ? &request->cpus : &allowed))
            continue;
        if (!CPU_ISSET(cpu, &allowed))
            return FAIL(failure, AMXGEMM_ERR_INVALID,
                        "CPU %d is offline or outside this process's affinity mask", cpu);
        if (placement->node == PLACEMENT_ANY_NODE)
            placement->node = node_of_cpu(cpu);
        if (listed || node_of_cpu(cpu) == placement->node)
            CPU_SET(cpu, &placement->cpus);
    }
    if (CPU_COUNT(&placement->cpus) == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "NUMA node %d has no CPU in this process's affinity mask", placement->node);
    return true;
}

/* Returns 0 or an errno. numa_set_membind would print its failure and keep it from us. */
static int bind_memory(int node)
{
    struct bitmask *nodes = numa_bitmask_setbit(numa_allocate_nodemask(), node);
    int error = set_mempolicy(MPOL_BIND, nodes->maskp, nodes->size + 1) == 0 ? 0 : errno;
    numa_free_nodemask(nodes);
    return error;
}

bool placement_is_impossible(const struct placement_request *request)
{
    if (request->node == PLACEMENT_ANY_NODE || CPU_COUNT(&request->cpus) > 0)
        return false;
    return topology_node_is_memory_only("", request->node);
}

/* A pass ends with its last task, so a client or the kernel on a worker's core holds it up. On a
 * large node, fewer cores than all of them already take all of its bandwidth. */
int placement_default_threads(int cores)
{
    return cores < MANY_CORES ? cores : cores - cores / CORES_PER_SPARE;
}

bool placement_apply(struct placement *placement, const struct placement_request *request,
                     struct failure *failure)
{
    if (placement_is_impossible(request))
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "NUMA node %d has memory but no CPUs; run no daemon for it, or lend it some of "
                    "another node's with --cpus",
                    request->node);
    if (request->node > numa_max_node())
        return FAIL(failure, AMXGEMM_ERR_INVALID, "there is no NUMA node %d; the highest is %d",
                    request->node, numa_max_node());
    if (!choose_cpus(placement, request, failure))
        return false;
    if (sched_setaffinity(0, sizeof placement->cpus, &placement->cpus) != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot set the affinity mask: %m");

    struct cgroup_limits limits = cgroup_read_limits("");
    int cores = topology_find_cores("", &placement->cpus, NULL);
    if (CPU_COUNT(&request->cpus) == 0)
        cores = placement_default_threads(cores);
    placement->threads = request->threads ? request->threads : (int)smaller(cores, limits.cpus);
    placement->bind_errno = bind_memory(placement->node);
    return true;
}

struct roll_call {
    atomic_int absent;
    int64_t deadline_ns;
};

/* TBB starts a thread only when there is work that the others leave. */
static void answer_roll_call(void *context, int64_t block, int thread)
{
    (void)block, (void)thread;
    struct roll_call *call = context;
    call->absent--;
    while (call->absent > 0 && clock_now_ns() < call->deadline_ns)
        usleep(100);
}

/* Each worker gets its own core when there is exactly one for each. With fewer workers, as on a
 * large node or under a quota, the scheduler knows better than we do which cores are free. */
struct pool *placement_create_pool(const struct placement *placement)
{
    cpu_set_t *cores = calloc(CPU_COUNT(&placement->cpus), sizeof *cores);
    if (!cores)
        return NULL;
    bool core_each = topology_find_cores("", &placement->cpus, cores) == placement->threads;
    struct pool *pool = pool_create(placement->threads, core_each ? cores : NULL);
    free(cores);
    struct roll_call call = {placement->threads, clock_now_ns() + NS_PER_SECOND};
    if (pool)
        pool_run(pool, &(struct pool_work){answer_roll_call, &call, .end = placement->threads});
    return pool;
}
