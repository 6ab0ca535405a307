/* Owns the kernels, the tuner and the workspace, and takes jobs through their regions. */
#include "daemon/gemm/engine.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/tiles.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    WARM_UP_US = 2000 /* long enough that every thread arrives to take a block of its own */
};

/* The deepest that a thread's stack goes, with room to spare: a scaled AMX kernel takes 100 KiB. */
#define STACK_USE_BYTES (256 * KIB)

struct engine {
    struct pool *pool;
    struct toolkit toolkit;
    struct tuner *tuner;
    struct workspace workspace;
};

int64_t engine_max_resident_bytes(const struct engine_settings *settings, int threads)
{
    return workspace_mapped_bytes(workspace_limits(settings->workspace_bytes), threads) +
           threads * STACK_USE_BYTES + tuner_max_bytes() +
           (settings->backend == BACKEND_NATIVE ? 0 : onednn_max_bytes(threads));
}

static bool equip(struct engine *engine, const struct engine_settings *settings)
{
    int threads = pool_threads(engine->pool);
    engine->toolkit = (struct toolkit){
        .machine = {settings->cpu, threads, workspace_limits(settings->workspace_bytes)},
        .isa = settings->isa,
        .backend = settings->backend};
    if (settings->backend != BACKEND_NATIVE &&
        !(engine->toolkit.onednn = onednn_create(settings->isa, settings->cpu.features, threads)))
        return false;
    engine->tuner = tuner_create(&engine->toolkit, settings->autotune_rounds);
    return engine->tuner &&
           workspace_open(&engine->workspace, engine->toolkit.machine.limits, threads);
}

struct engine *engine_create(struct pool *pool, const struct engine_settings *settings)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->pool = pool;
    if (equip(engine, settings))
        return engine;
    engine_destroy(engine);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    tuner_destroy(engine->tuner);
    onednn_destroy(engine->toolkit.onednn);
    workspace_close(&engine->workspace);
    free(engine);
}

/* A thread's first use of the tiles traps, for the kernel to make room for their state. */
static void warm_up_thread(void *context, int64_t block, int thread)
{
    (void)block;
    const struct engine *engine = context;
    *workspace_sums(&engine->workspace, thread) = 0;
    if (engine->toolkit.isa == ISA_AMX) {
        tiles_configure();
        TILE_ZERO(0);
        tiles_release();
    }
    usleep(WARM_UP_US);
}

void engine_warm_up(struct engine *engine)
{
    struct pool_work work = {warm_up_thread, engine, .end = pool_threads(engine->pool)};
    pool_run(engine->pool, &work);
}

const struct toolkit *engine_toolkit(const struct engine *engine)
{
    return &engine->toolkit;
}

struct tuner *engine_tuner(const struct engine *engine)
{
    return engine->tuner;
}

int64_t engine_max_k(amxgemm_dtype a_dtype)
{
    if (a_dtype == AMXGEMM_S8)
        return INT32_MAX / (128 * 128);
    if (a_dtype == AMXGEMM_U8)
        return INT32_MAX / (255 * 128);
    return ENGINE_MAX_K;
}

void engine_start(struct engine *engine, struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        job_start(&jobs[i], engine->tuner, count == 1);
}

static struct job *first_unfinished(struct job *job, const struct job *end)
{
    while (job < end && job->next == job->end)
        job++;
    return job;
}

bool engine_run(struct engine *engine, struct job *jobs, size_t count,
                const struct pool_brake *brake)
{
    bool is_timed = count == 1 && jobs->choice.is_timed && jobs->next == 0 && jobs->cuts == 1;
    int64_t start_ns = is_timed ? clock_now_ns() : 0;

    const struct job *end = jobs + count;
    for (struct job *job = first_unfinished(jobs, end); job < end;) {
        region_run(job, end - job, &engine->workspace, engine->pool, brake);
        job = first_unfinished(job, end);
        if (job < end && pool_brake_is_on(brake))
            return false;
    }
    if (is_timed)
        jobs->ns = clock_now_ns() - start_ns;
    return true;
}

void engine_finish(struct engine *engine, struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        workspace_release(&engine->workspace, &jobs[i].claim);
        job_finish(&jobs[i], engine->tuner);
    }
}
