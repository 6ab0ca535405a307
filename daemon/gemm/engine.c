/* Owns the kernels, the tuner and the workspace. */
#include "daemon/gemm/engine.h"

#include "daemon/gemm/experts/routed.h"
#include "daemon/platform/tiles.h"

#include <stdlib.h>

/* The deepest that a thread's stack goes, with room to spare: a scaled AMX kernel takes 100 KiB. */
#define STACK_USE_BYTES (256 * KIB)

struct engine {
    struct toolkit toolkit;
    struct tuner *tuner;
    struct workspace workspace;
};

int64_t engine_max_resident_bytes(const struct engine_settings *settings, int threads)
{
    return workspace_mapped_bytes(workspace_limits(settings->workspace_bytes), threads,
                                  settings->home_of) +
           threads * STACK_USE_BYTES + tuner_max_bytes() +
           (settings->backend == BACKEND_NATIVE ? 0 : onednn_max_bytes(threads));
}

static bool equip(struct engine *engine, const struct engine_settings *settings, int threads)
{
    engine->toolkit = (struct toolkit){
        .machine = {settings->cpu, threads, workspace_limits(settings->workspace_bytes)},
        .isa = settings->isa,
        .backend = settings->backend};
    if (settings->backend != BACKEND_NATIVE &&
        !(engine->toolkit.onednn = onednn_create(settings->isa, settings->cpu.features, threads)))
        return false;
    engine->tuner = tuner_create(&engine->toolkit, settings->autotune_rounds);
    return engine->tuner && workspace_open(&engine->workspace, engine->toolkit.machine.limits,
                                           threads, settings->home_of);
}

struct engine *engine_create(const struct engine_settings *settings, int threads)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    if (equip(engine, settings, threads))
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
void engine_warm_up(const struct engine *engine, int thread)
{
    *workspace_accumulators(&engine->workspace, thread) = 0;
    if (engine->toolkit.isa == ISA_AMX) {
        tiles_configure();
        TILE_ZERO(0);
        tiles_release();
    }
}

const struct toolkit *engine_toolkit(const struct engine *engine)
{
    return &engine->toolkit;
}

struct tuner *engine_tuner(const struct engine *engine)
{
    return engine->tuner;
}

void engine_start(struct engine *engine, struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (jobs[i].routings)
            routed_start(&jobs[i], &engine->workspace, &engine->toolkit);
        else
            job_start(&jobs[i], &engine->workspace, engine->tuner,
                      count == 1 && !jobs[i].has_company);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (job_follow(&jobs[i], &jobs[earlier]))
                break;
    }
}

void engine_finish(struct engine *engine, struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        job_finish(&jobs[i], engine->tuner);
}

void engine_evict(struct engine *engine)
{
    workspace_evict(&engine->workspace);
}
