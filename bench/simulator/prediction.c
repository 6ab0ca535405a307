/* Describes this machine, and a model of the benchmark's, to the simulator. */
#include "bench/simulator/prediction.h"

#include "bench/harness/roofline.h"
#include "bench/simulator/simulator.h"

/* The kernel for bf16 widens it to f32 here, and undoes its compression. */
#define WIDENING_RATE 14

enum {
    READINGS = 5
};

/* A host's memory is shared with other machines, so its speed is measured anew each time. */
static struct machine_spec this_machine(const struct bench *bench)
{
    struct mapping buffer = workload_allocate(bench->quick ? 32 * MIB : 256 * MIB);
    memset(buffer.base, 1, buffer.bytes);
    struct machine_spec spec = machine_ice_lake;
    spec.threads = bench->threads;
    spec.cpu = cpu_detect();
    spec.isa = bench->isa;
    spec.node_rate = 0;
    for (int i = 0; i < READINGS; i++)
        spec.node_rate += roofline_bandwidth(bench->pool, &buffer) / 1e9 / READINGS;
    spec.core_rate = spec.node_rate / bench->threads;
    mapping_close(&buffer);
    return spec;
}

double prediction_rate(const struct bench *bench, const struct model *model, struct load load,
                       int64_t duration_ns)
{
    struct layer layers[MODEL_MAX_SHAPES];
    for (int i = 0; i < model->shape_count; i++)
        layers[i] = (struct layer){model->shapes[i].k, {model->shapes[i].n}};
    const struct workload *shape = model->shapes;
    struct machine_spec spec = this_machine(bench);
    if (shape->w == AMXGEMM_BF16 && !shape->store_as)
        spec.cached_rate = WIDENING_RATE;
    struct simulator *simulator = simulator_create(spec, 1);
    struct client client = {
        .route = simulator_route(simulator, shape->store_as ? shape->store_as : shape->w, layers,
                                 model->shape_count, model->weights),
        .rows = shape->m,
        .least_work_ns = load.least_work_ns,
        .most_work_ns = load.most_work_ns,
    };
    for (int i = 0; i < load.clients; i++) {
        client.position = simulator_random(simulator, 0, model->weights - 1);
        simulator_add(simulator, client);
    }
    simulator_run(simulator, duration_ns);
    const double rate = simulator_rate(simulator);
    simulator_destroy(simulator);
    return rate;
}
