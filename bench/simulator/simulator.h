/* The daemon's real workers, schedule, policy and planner, on a simulated machine and in virtual
 * time. The simulator is only their host (see worker.h): it plays the clients and the kernel, and
 * for each task it lets the time pass that the task would take. The same seed gives the same run.
 */
#ifndef SIMULATOR_SIMULATOR_H
#define SIMULATOR_SIMULATOR_H

#include "bench/simulator/agenda.h"
#include "bench/simulator/machine.h"
#include "daemon/sched/worker.h"

enum {
    SIMULATOR_MAX_CLIENTS = 1024,
    SIMULATOR_MAX_DEPTH = 16,
    SIMULATOR_USERS = 16,
    SIMULATOR_NO_USER = -1, /* the daemon itself */
    LAYER_MAX_WEIGHTS = 3
};

/* One call's weights, which take the same A. Their widths end with a 0 if there are fewer. */
struct layer {
    int64_t k, n[LAYER_MAX_WEIGHTS];
};

/* Weights that have shapes and addresses, but no memory. */
struct route {
    int64_t length; /* in calls */
    struct content (*weights)[LAYER_MAX_WEIGHTS];
    struct route *next;
};

struct call {
    struct submission submission;
    struct admitted_op ops[LAYER_MAX_WEIGHTS];
    int64_t sent_ns, answered_ns;
    bool has_slept;
    bool is_pending; /* from being admitted until it is answered */
    STAILQ_ENTRY(call) link;
};

/* It makes its route's calls in order, and does some work of its own before each. */
struct client {
    int user, priority;
    const struct route *route;
    int64_t position;
    bool wanders;        /* it takes them in random order */
    int64_t rows;        /* 0 for 1 */
    int depth;           /* calls in flight; 0 for 1 */
    int64_t function_ns; /* with no route: each call is a function that takes so long */
    int64_t least_work_ns, most_work_ns;
    bool is_stalled; /* see simulator_resume */

    struct submission_queue queue;
    int core;          /* that it shares with a worker, if it does */
    int64_t placed_ns; /* when the kernel chose that */
    struct call *calls;

    /* Of the latest simulator_run. Waits are from a request to its result. */
    int64_t ops, bytes, waited_ns, longest_wait_ns;
};

struct simulator { // NOLINT(clang-analyzer-optin.performance.Padding)
    struct team team;
    struct hardware hardware;
    struct account accounts[SIMULATOR_USERS]; /* whose shares may be set before it runs */
    int64_t now_ns;
    int client_count;
    struct client *clients;

    /* Of the latest simulator_run. */
    int64_t ops, passes, elapsed_ns;
    int64_t scheduling_ns; /* the real time that visits to the schedule took, if is_timed */
    bool is_timed;

    struct engine *engine;
    struct thread *threads;
    struct route *routes;
    uint64_t weights, random;
    struct agenda steps, requests; /* of the threads, and of the calls */
    STAILQ_HEAD(, call) bells;
    int64_t unlocked_ns, locked_at_ns;
    int last_holder;
    uint64_t passes_at_lock;
    uint32_t lookahead;
};

struct simulator *simulator_create(struct machine_spec spec, uint64_t seed);
void simulator_destroy(struct simulator *simulator);

/* So many calls, which take the layers' shapes in rotation. The simulator owns it. */
const struct route *simulator_route(struct simulator *simulator, amxgemm_dtype dtype,
                                    const struct layer *layers, int layer_count, int64_t length);

struct client *simulator_add(struct simulator *simulator, struct client client);
void simulator_run(struct simulator *simulator, int64_t ns);

/* A stalled client makes no call after those in flight, until this. */
void simulator_resume(struct simulator *simulator, struct client *client);

/* Gives a client a new connection, between two calls. */
void simulator_reconnect(struct simulator *simulator, struct client *client);
void simulator_cancel(struct simulator *simulator, struct call *call);

/* From `least` to `most`, both included. */
int64_t simulator_random(struct simulator *simulator, int64_t least, int64_t most);

static inline struct policy *simulator_policy(struct simulator *simulator)
{
    return &simulator->team.schedule.queues.policy;
}

/* Calls a second, in the latest run. */
static inline double simulator_rate(const struct simulator *simulator)
{
    return (double)simulator->ops * 1e9 / (double)simulator->elapsed_ns;
}

#endif
