/* Settles the process on one NUMA node: its CPUs, its memory and the number of workers. */
#ifndef PLATFORM_PLACEMENT_H
#define PLATFORM_PLACEMENT_H

#include "daemon/platform/failure.h"
#include "daemon/platform/pool.h"

enum {
    PLACEMENT_ANY_NODE = -1
};

struct placement_request {
    int node;       /* or PLACEMENT_ANY_NODE, for that of the first usable CPU */
    int threads;    /* 0: about one per physical core, within the cgroup's quota */
    cpu_set_t cpus; /* empty: all those of the node in the affinity mask */
};

struct placement {
    int node;
    int threads;
    cpu_set_t cpus;
    int bind_errno; /* why memory could not be bound to the node; 0 if it is */
};

/* Call before starting threads: they inherit the affinity and the memory policy, and so does every
 * page that they allocate. */
bool placement_apply(struct placement *placement, const struct placement_request *request,
                     struct failure *failure);

/* For so many physical cores, that the clients run on too. */
int placement_default_threads(int cores);

/* Whether the request is for the CPUs of a node that has only memory, as with CXL. */
bool placement_is_impossible(const struct placement_request *request);

/* Starts all of its threads, so that no limit can refuse one later. Returns NULL when out of
 * memory. */
struct pool *placement_create_pool(const struct placement *placement);

#endif
