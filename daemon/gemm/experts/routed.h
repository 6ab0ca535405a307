/* What job.h's functions do for a job on a stack. For job.c and engine.c. */
#ifndef GEMM_EXPERTS_ROUTED_H
#define GEMM_EXPERTS_ROUTED_H

#include "daemon/gemm/job.h"

void routed_start(struct job *job, struct workspace *workspace, const struct toolkit *toolkit);
struct task_range routed_take(struct job *job, int64_t most);
void routed_settle(struct task_range range, int64_t ran);

/* Of the longest block, before it is cut. */
double routed_block_cycles(const struct job *job);

/* Of the wave at hand: all its products, and their arithmetic alone. */
double routed_cycles(const struct job *job);
double routed_arithmetic_cycles(const struct job *job);

/* Doubles job->cuts. */
void routed_cut(struct job *job);

#endif
