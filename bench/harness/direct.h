/* The engine alone, in this process, with no socket in the way. */
#ifndef BENCH_HARNESS_DIRECT_H
#define BENCH_HARNESS_DIRECT_H

#include "bench/harness/workload.h"
#include "tests/runner/runner.h"

/* A workload's operands, which several engines may share. */
struct operands {
    struct workload workload;
    struct mapping a, c, packed;
    struct packed_weight weight;
    const struct method *method;
    struct row_group rows;
};

struct direct {
    struct engine *engine;
    struct pool *pool;
    const struct operands *operands;
};

struct operands operands_create(const struct workload *workload, struct pool *pool);
void operands_destroy(struct operands *operands);

/* Spoils C, makes the call, and ends the benchmark unless C is then right. */
void operands_require_right(const struct operands *operands, void (*call)(void *context),
                            void *context);

struct direct direct_create(struct pool *pool, struct engine_settings settings,
                            const struct operands *operands);

/* Plans, packs A and multiplies, once. `direct` is a struct direct. */
void direct_multiply(void *direct);

/* Checks one more result, and destroys the engine. */
void direct_finish(struct direct *direct);

/* The engine's blocks on the calling thread, with planning and the packing of A done beforehand. It
 * points into itself, so it must stay where it is. */
struct prepacked {
    const struct direct *direct;
    struct job job;
    struct row_group groups[2];
    struct task_range blocks;
};

/* The engine is for one thread. */
void prepacked_start(struct prepacked *prepacked, const struct direct *direct);

/* Multiplies and stores C, once. `prepacked` is a struct prepacked. */
void prepacked_multiply(void *prepacked);

/* Checks one more result, and ends the job. */
void prepacked_finish(struct prepacked *prepacked);

#endif
