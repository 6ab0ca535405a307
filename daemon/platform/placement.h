/* Settles the process on its NUMA nodes: its CPUs, its memory, and where each worker runs.
 *
 * The nodes that have workers are its *homes*, and are numbered from 0. Only they are given
 * weights. The engine and the scheduler know no other numbers for nodes. */
#ifndef PLATFORM_PLACEMENT_H
#define PLATFORM_PLACEMENT_H

#include "daemon/platform/failure.h"
#include "daemon/platform/pool.h"

enum {
    PLACEMENT_MAX_NODES = 32
};

struct placement_request {
    bool spans_all;      /* every node that has both memory and CPUs for us */
    struct id_set nodes; /* otherwise; empty for that of the first usable CPU */
    int threads;         /* 0: about one per physical core, within the cgroup's quota */
    struct id_set cpus;  /* empty: all those of the nodes in the affinity mask */
};

struct home {
    int node;
    struct id_set cpus;
    int cores, threads;
};

struct placement {
    struct id_set nodes, cpus;
    struct id_set memoryless_nodes; /* listed, but left out: they have no memory that we may use */
    bool is_whole_machine;          /* there is no other node that a page could be on */
    int bind_errno;                 /* why memory could not be bound to the nodes; 0 if it is */

    int threads, home_count;
    struct home homes[PLACEMENT_MAX_NODES];
    int home_of[POOL_MAX_THREADS]; /* each worker's */
};

/* Only decides, for a process that may use the `allowed` CPUs. `root` is as in topology.h. */
bool placement_plan(struct placement *placement, const struct placement_request *request,
                    const char *root, const struct id_set *allowed, struct failure *failure);

/* Sets the number of workers. They go to the homes in turn, so that the lowest numbers are always
 * spread evenly; a home is passed over while it has a worker on each core and others have not. */
void placement_assign_workers(struct placement *placement, int threads);

/* Plans for the running system, and binds the process. Call before starting threads: they inherit
 * the affinity and the memory policy, and so does every page that they allocate. */
bool placement_apply(struct placement *placement, const struct placement_request *request,
                     struct failure *failure);

/* Whether the request is only for the CPUs of nodes that have none, as with CXL. */
bool placement_is_impossible(const struct placement_request *request, const char *root);

/* Writes the CPUs of each worker. Returns false instead if they should all just share ours. */
bool placement_find_affinities(const struct placement *placement, const char *root,
                               struct id_set *affinities);

/* Starts all of its threads, so that no limit can refuse one later. Returns NULL when out of
 * memory. */
struct pool *placement_create_pool(const struct placement *placement);

#endif
