/* What the simulator expects of a run that the benchmark also makes for real. */
#ifndef SIMULATOR_PREDICTION_H
#define SIMULATOR_PREDICTION_H

#include "bench/bench.h"

/* Clients that decode through a model from random places, with work of their own between calls. */
struct load {
    int clients;
    int64_t least_work_ns, most_work_ns;
};

/* In calls a second, with the daemon and the clients on this machine's cores. */
double prediction_rate(const struct bench *bench, const struct model *model, struct load load,
                       int64_t duration_ns);

#endif
