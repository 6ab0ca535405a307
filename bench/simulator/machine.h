/* A simulated machine: what computing, reading and talking between cores take on it. */
#ifndef SIMULATOR_MACHINE_H
#define SIMULATOR_MACHINE_H

#include "daemon/gemm/engine.h"

#define US INT64_C(1000)
#define MS INT64_C(1000000)

enum {
    MACHINE_LINES = 4096, /* that are followed at once */
    CACHE_MAX_RANGES = 8
};

/* Rates are in bytes a nanosecond, which is GB/s. */
struct machine_spec {
    int threads, nodes; /* each has as many cores as any other */
    bool shares_cores;  /* with the clients; otherwise those have one each, elsewhere */
    struct cpu cpu;
    enum isa isa;
    int64_t workspace_bytes; /* as in engine_settings */

    double cycles_per_ns; /* of the kernels' own figures for their arithmetic */
    double unhidden; /* the part of the lesser of reading and arithmetic that adds to the time */
    double node_rate, core_rate, remote_core_rate;
    double cached_rate; /* at which a kernel gets through a weight that is in L2 */

    int64_t line_ns;                      /* to get a cache line that another core has written */
    int64_t task_ns;                      /* to claim a task and start its loops */
    int64_t admit_ns, answer_ns, pass_ns; /* the schedule's own work, for an op and for a pass */
    int64_t call_ns;                      /* the library's, for an op */
    int64_t signal_ns;                    /* to wake a thread */
    int64_t wake_ns;                      /* until that thread runs */
    int64_t switch_ns;                    /* from one thread to another on a core */
};

/* Two virtual cores of an Ice Lake Xeon, as measured. */
extern const struct machine_spec machine_ice_lake;

/* So many such cores, apart from the clients', with 300 GB/s for each node and dearer cache lines.
 */
struct machine_spec machine_server(int threads, int nodes);

/* What a core has prefetched. */
struct cache {
    int count;
    struct byte_range ranges[CACHE_MAX_RANGES];
};

struct core {
    int number;
    int64_t now_ns;
    struct cache cache;
};

struct hardware {
    struct machine_spec spec;
    struct placement placement;
    struct spreader spreader;
    const struct packed_weight **weights; /* in the order of their addresses */
    int64_t weight_count;
    int64_t local_bytes, remote_bytes; /* that cores have read from memory */
    int64_t bus_free_ns[PLACEMENT_MAX_NODES];
    struct line {
        const void *address;
        int owner;
        int64_t free_ns;
    } lines[MACHINE_LINES];
};

/* It starts from zeroes. Workers and weights are placed by the daemon's own code. */
void machine_init(struct hardware *hardware, struct machine_spec spec);
void machine_clear(struct hardware *hardware);

/* Borrows a weight, and gives it its nodes, and addresses that nothing reads. */
void machine_add_weight(struct hardware *hardware, struct packed_weight *weight);

/* Each of these advances the core's clock. Cores that want the same line or bus take turns. */
void machine_write_line(struct hardware *hardware, struct core *core, const void *address);
void machine_prefetch(struct hardware *hardware, struct core *core, struct byte_range range);
void machine_run_task(struct hardware *hardware, struct core *core, struct task task);

#endif
