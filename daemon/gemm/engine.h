/* Runs multiplications on a pool. It trusts its arguments, and knows nothing of clients.
 * One thread at a time, the pool's leader, may run jobs. */
#ifndef GEMM_ENGINE_H
#define GEMM_ENGINE_H

#include "daemon/gemm/region.h"

/* Any dimension, and for K a size at which the least workspace still holds a row. */
#define ENGINE_MAX_DIMENSION INT64_C(2147483647)
#define ENGINE_MAX_K (4 * MIB)

struct engine;

struct engine_settings {
    struct cpu cpu;
    enum isa isa; /* a ceiling */
    enum backend backend;
    int autotune_rounds;

    /* A ceiling on the memory that jobs share, brought within WORKSPACE_LEAST_BYTES and
     * WORKSPACE_MOST_BYTES; 0 for the most. Less only slows the largest jobs: no bit changes. */
    int64_t workspace_bytes;
};

/* The most anonymous memory that such an engine can ever make resident, whatever its jobs: the
 * workspace, each thread's scratch and stack, the tuner's tables and oneDNN's generated code. */
int64_t engine_max_resident_bytes(const struct engine_settings *settings, int threads);

/* Borrows the pool. Returns NULL when out of memory. */
struct engine *engine_create(struct pool *pool, const struct engine_settings *settings);
void engine_destroy(struct engine *engine);

/* Takes each thread's first-use costs now, rather than in the first job. */
void engine_warm_up(struct engine *engine);

/* Any thread may call these three. */
const struct toolkit *engine_toolkit(const struct engine *engine);
struct tuner *engine_tuner(const struct engine *engine);
/* The longest K for this type of A. For integers, the longest whose sums always fit 32 bits. */
int64_t engine_max_k(amxgemm_dtype a_dtype);

/* Plans up to REGION_MAX_JOBS jobs that will run side by side, so none may write what another reads
 * or writes. They must stay where they are, and be finished whether or not all of them run. */
void engine_start(struct engine *engine, struct job *jobs, size_t count);

/* Runs at least one piece, and returns whether the jobs are complete, as they always are without a
 * brake. Other jobs may run before the rest of these do. */
bool engine_run(struct engine *engine, struct job *jobs, size_t count,
                const struct pool_brake *brake);

void engine_finish(struct engine *engine, struct job *jobs, size_t count);

#endif
