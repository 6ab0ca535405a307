/* Chooses a plan by estimating its time. It times nothing, and knows no particular shape. */
#ifndef GEMM_PLANNER_H
#define GEMM_PLANNER_H

#include "daemon/gemm/packed_weight.h"
#include "daemon/gemm/plan.h"
#include "daemon/gemm/workspace.h"
#include "daemon/platform/cpu.h"

struct machine {
    struct cpu cpu;
    int threads;
    struct workspace_limits limits;
};

/* The premises of a plan. The model has its own, and the tuner tries others. */
struct recipe {
    const struct method *method;
    const struct kernel *kernel;
    int64_t mr;      /* at most */
    int64_t nc;      /* at most */
    int64_t kc;      /* the kernel's own, unless any will do */
    int64_t a_bytes; /* of L2, for l2_kc of a block's A */
    enum read_style read_style;
};

struct recipe planner_recipe(const struct method *method, const struct kernel *kernel,
                             const struct packed_weight *weight, const struct machine *machine);

/* m is at least 1. The weight's values are not used. */
struct plan planner_plan(const struct recipe *recipe, const struct packed_weight *weight, int64_t m,
                         const struct machine *machine);

/* What the largest block of a plan takes on one core, or if it is split over K its largest part;
 * and what adding up its parts takes. */
double planner_block_cycles(const struct plan *plan);
double planner_reduce_cycles(const struct plan *plan);

/* For choosing between two kernels that give the same bits: the cycles that one core would spend
 * on the arithmetic alone. */
int64_t planner_arithmetic_cycles(const struct kernel *kernel, const struct packed_weight *weight,
                                  int64_t m);

#endif
