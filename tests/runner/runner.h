/* Runs the engine's tasks on a pool, with no schedule, for tests and benchmarks of the engine
 * alone. The tasks of several jobs make one range. */
#ifndef RUNNER_RUNNER_H
#define RUNNER_RUNNER_H

#include "daemon/gemm/engine.h"
#include "daemon/platform/pool.h"

enum {
    RUNNER_MAX_JOBS = 64
};

/* Has each of the pool's threads call engine_warm_up. */
void runner_warm_up(struct engine *engine, struct pool *pool);

/* Makes some progress at least, and returns whether the jobs are done, as they always are without a
 * brake. Other jobs may run before the rest of these do. */
bool runner_run(struct engine *engine, struct pool *pool, struct job *jobs, size_t count,
                const struct pool_brake *brake);

#endif
