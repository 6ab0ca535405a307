/* Plans multiplications, and has the memory that their tasks need (see job.h). It owns no thread,
 * trusts its arguments, and knows nothing of clients. One thread at a time may start and finish
 * jobs, while others run tasks. */
#ifndef GEMM_ENGINE_H
#define GEMM_ENGINE_H

#include "daemon/gemm/job.h"

/* For M and N. Each format has its own limit on K. */
#define ENGINE_MAX_DIMENSION INT64_C(2147483647)

struct engine;

struct engine_settings {
    struct cpu cpu;
    enum isa isa; /* a ceiling */
    enum backend backend;
    int autotune_rounds;

    /* A ceiling on the memory that jobs share, brought within WORKSPACE_LEAST_BYTES and
     * WORKSPACE_MOST_BYTES; 0 for the most. Less only slows the largest jobs: no bit changes. */
    int64_t workspace_bytes;

    const int *home_of; /* each thread's home (see platform/placement.h), or NULL if there is one */
};

/* The most anonymous memory that such an engine can ever make resident, whatever its jobs: the
 * workspace, each thread's scratch and stack, the tuner's tables and oneDNN's generated code. */
int64_t engine_max_resident_bytes(const struct engine_settings *settings, int threads);

/* For tasks that will run on up to so many threads. Returns NULL when out of memory. */
struct engine *engine_create(const struct engine_settings *settings, int threads);
void engine_destroy(struct engine *engine);

/* Takes the calling thread's first-use costs now, rather than in its first task. */
void engine_warm_up(const struct engine *engine, int thread);

/* Any thread may call these two. */
const struct toolkit *engine_toolkit(const struct engine *engine);
struct tuner *engine_tuner(const struct engine *engine);

/* Plans jobs that will run side by side, so none may write what another reads or writes. They must
 * stay where they are, and be finished whether or not all their tasks run. */
void engine_start(struct engine *engine, struct job *jobs, size_t count);
void engine_finish(struct engine *engine, struct job *jobs, size_t count);

/* Takes the workspace back from each job that has no task running, which will have to pack A again.
 * If no task at all is running, any one job then fits. */
void engine_evict(struct engine *engine);

#endif
