/* Short ways to set up the simulator (see bench/simulator), for the tests of the scheduler. */
#ifndef UNIT_SIMULATION_H
#define UNIT_SIMULATION_H

#include "bench/simulator/simulator.h"
#include "tests/support/check.h"

/* With cores of their own for the clients. It lasts until the next is started. */
static inline struct simulator *simulation_start_on(struct machine_spec spec, uint64_t seed)
{
    static struct simulator *latest;
    if (latest)
        simulator_destroy(latest);
    return latest = simulator_create(spec, seed);
}

static inline struct simulator *simulation_start(int threads, uint64_t seed)
{
    return simulation_start_on(machine_server(threads, 1), seed);
}

/* Weights that each take the whole machine about so long to read. */
static inline const struct route *route_of(struct simulator *simulator, int64_t op_ns,
                                           int64_t length)
{
    const struct machine_spec *spec = &simulator->hardware.spec;
    const int64_t rate =
        smaller((int64_t)spec->node_rate, (int64_t)spec->core_rate * spec->threads);
    const int64_t k = op_ns * rate < 8 * MIB ? 1024 : 8192;
    const struct layer layer = {k, {round_up(op_ns * rate / (2 * k), NR)}};
    return simulator_route(simulator, AMXGEMM_BF16, &layer, 1, length);
}

/* From random places on the route. Returns the first. */
static inline struct client *add_many(struct simulator *simulator, int count, struct client client)
{
    for (int i = 0; i < count; i++) {
        client.position =
            client.route ? simulator_random(simulator, 0, client.route->length - 1) : 0;
        simulator_add(simulator, client);
    }
    return &simulator->clients[simulator->client_count - count];
}

/* Of the pool's time, in the latest run. */
static inline int64_t served_ns(const struct client *client)
{
    return client->queue.usage.compute_ns;
}

/* Lets its calls end, and has it make no more. */
static inline void stall(struct simulator *simulator, struct client *client)
{
    client->is_stalled = true;
    for (int i = 0; i < client->depth; i++)
        while (client->calls[i].sent_ns != NEVER)
            simulator_run(simulator, 10 * US);
}

/* Over some passes, each serves so many clients. */
static inline void assert_in_step(struct simulator *simulator, int clients, int64_t cycle_ns)
{
    simulator_run(simulator, 50 * cycle_ns);
    assert_true(simulator->passes > 10);
    assert_in_range(simulator->ops, clients * (simulator->passes - 2),
                    clients * (simulator->passes + 2));
}

#endif
