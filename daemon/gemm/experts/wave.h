/* A *wave* is as many rows of a job on a stack as the workspace holds at once. Each row makes a
 * *visit* to each expert in its list. The visits are sorted by expert, whoever's rows they are, so
 * that each expert is read once; a visit's place in that order is its *slot*.
 *
 * The same kernels multiply as for a plain job, and what lies between them looks at one row alone.
 * So a row's bits depend on no other row. */
#ifndef GEMM_EXPERTS_WAVE_H
#define GEMM_EXPERTS_WAVE_H

#include "daemon/gemm/experts/routing.h"
#include "daemon/gemm/tuning/candidates.h"

/* So that one row fits any workspace, with the wave's own tables. */
#define WAVE_MAX_ROW_BYTES (15 * MIB)

/* A product ends after the second, which writes its C. */
enum wave_phase {
    WAVE_GATHER,      /* packs a tile of an expert's rows of A */
    WAVE_GATE_AND_UP, /* a block of an expert's results */
    WAVE_ACTIVATE,    /* turns a tile of those into hidden rows, and packs them */
    WAVE_DOWN,        /* a block */
    WAVE_SUM,         /* some rows of C */
    WAVE_PHASES
};

enum projection_kind {
    PROJECTION_GATE, /* or the only one */
    PROJECTION_UP,
    PROJECTION_DOWN,
    PROJECTIONS
};

struct projection {
    const struct packed_weight *stack; /* NULL if there is none */
    const struct method *method;
    const struct kernel *kernel; /* for many rows */
    int64_t packed_row_bytes;    /* with that kernel; 0 if it reads the gate's packed A */
};

struct visit {
    int32_t expert, slot;
};

struct wave_row {
    const struct row_group *group;
    const struct routing *routing;
    int64_t row, job_row;
    struct visit *visits; /* in the order of its list */
};

/* The products of one half of a layer, by rising expert. */
struct products {
    struct product *items;
    int64_t count;
    int64_t tiles, blocks; /* of them all */
};

struct wave {
    /* The same for all of a job's waves. */
    const struct row_group *groups;
    struct routing *const *routings;
    size_t group_count;
    struct toolkit toolkit; /* for planning: our own kernels, and one thread */
    int threads;
    struct projection projections[PROJECTIONS];
    int64_t values_stride_bytes, visit_bytes;

    struct span job_rows;
    int64_t row_count, visit_count; /* without the groups that have a fault */
    int64_t bytes;

    /* Within those bytes. */
    struct wave_row *rows;
    const struct wave_row **owners; /* for each slot */
    struct row_group *slots;        /* the same: a group of the one row */
    char *values;                   /* the same: gate and up, then the hidden row, then down */
    struct products first, second;
    double longest_cycles; /* of a block */
};

/* The most that one row can need, on any machine. Any thread may ask. */
double wave_row_bytes(const struct packed_weight *stack, const struct routing *routing);

/* A wave starts as zeroes but for its groups, whose A is floating. */
void wave_init(struct wave *wave, const struct packed_weight *stack, const struct toolkit *toolkit);

/* Sets job_rows to at least one of these, and `bytes`. */
void wave_choose(struct wave *wave, struct span job_rows);

/* Copies, checks and sorts the rows' indexes, and plans the products. `memory` is 64-byte aligned,
 * and borrowed until the next call. */
void wave_lay_out(struct wave *wave, char *memory);

enum wave_phase wave_last_phase(const struct wave *wave);

static inline bool wave_phase_multiplies(enum wave_phase phase)
{
    return phase == WAVE_GATE_AND_UP || phase == WAVE_DOWN;
}

/* Each block is cut into `cuts` tasks. `thread` has its own memory in the workspace. */
int64_t wave_tasks(const struct wave *wave, enum wave_phase phase, int64_t cuts);
void wave_run(const struct wave *wave, enum wave_phase phase, int64_t task, int64_t cuts,
              const struct workspace *workspace, int thread);

/* Of such a phase on a split stack, the rank-th task that reads this home's parts of the experts.
 */
int64_t wave_task_at_home(const struct wave *wave, enum wave_phase phase, int home, int64_t rank,
                          int64_t cuts);

/* The first row of the job that is not yet in C, after so many tasks of WAVE_SUM. */
int64_t wave_summed_end(const struct wave *wave, int64_t tasks);

#endif
