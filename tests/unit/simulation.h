/* Clients and a pool on a simulated clock, with the real schedule, merging and policy between them.
 * A pass takes as long as its weight does to read, or longer if it has more rows than are free. */
#ifndef UNIT_SIMULATION_H
#define UNIT_SIMULATION_H

#include "daemon/sched/schedule.h"
#include "tests/support/random.h"

#define US INT64_C(1000)
#define MS INT64_C(1000000)
#define NEVER INT64_MAX

enum {
    SIMULATION_MAX_CLIENTS = 72,
    SIMULATION_MAX_DEPTH = 16,
    SIMULATION_USERS = 16,
    SIMULATION_NO_USER = -1,  /* the daemon itself */
    SIMULATION_TICK_NS = 2000 /* of an idle pool */
};

/* One op in flight, and the pause before the next. */
struct call {
    struct submission submission;
    struct admitted_op op;
    int64_t start_ns; /* it may be set to stall the client */
    bool is_pending;
};

/* It cycles through `weights` weights from `first_weight`, or with none, has ops that never merge.
 */
struct client {
    int user, priority;
    uint64_t first_weight;
    int64_t weights, position;
    bool wanders;  /* it takes them in random order */
    int64_t rows;  /* of an op; 0 for 1 */
    int depth;     /* ops in flight; 0 for 1 */
    int64_t op_ns; /* to read a weight */
    int64_t
        block_ns; /* between a pass's chances to pause, unless it is asked for more; 0 for none */
    int64_t least_pause_ns, most_pause_ns;

    struct submission_queue queue;
    struct call calls[SIMULATION_MAX_DEPTH];

    /* Of the latest simulation_run. */
    int64_t ops, served_ns, longest_wait_ns; /* from request to result, less op_ns */
};

struct simulation {
    /* These may be set before it runs. */
    int64_t free_rows; /* 0 for any number */
    int64_t max_tasks; /* into which the columns of a pass can be cut */
    int64_t reply_ns;  /* of the dispatcher's time, for each op */
    int64_t wake_ns; /* that each client after the first woken by a pass takes from the next run */
    struct account accounts[SIMULATION_USERS];

    struct schedule schedule;
    struct random random;
    int64_t now_ns, off_cpu_ns, next_off_cpu_ns;
    int count;
    struct client clients[SIMULATION_MAX_CLIENTS];

    /* Of the latest simulation_run. */
    int64_t ops, passes, lingered_ns;
};

/* There is one, which this resets. */
struct simulation *simulation_start(uint32_t seed);
struct client *simulation_add(struct simulation *simulation, struct client client);
void simulation_run(struct simulation *simulation, int64_t ns);

/* Gives a client a new connection. It must have no op in flight, or be the last and be removed. */
void simulation_disconnect(struct simulation *simulation, struct client *client);

#endif
