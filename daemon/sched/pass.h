/* Merging. A pass takes the ops of one submission that can run side by side, and gives each weight
 * among them one job, together with other waiting ops on that weight. For the dispatcher only.
 *
 * Nobody's result is ready before the whole pass is, so the submissions that share one must be of
 * about a size, and so must the parts of its users. */
#ifndef SCHED_PASS_H
#define SCHED_PASS_H

#include "daemon/sched/runner.h"
#include "daemon/sched/submission.h"

enum {
    PASS_MAX_OPS = 1024,
    PASS_LOOKAHEAD = 32, /* submissions of each queue */
    PASS_MAX_RATIO = 4,  /* of sizes, either way */
    PASS_FREE_ROWS = CONVOY_FREE_ROWS,

    /* Ops this small can all share a pass, and gain the most by it. It is also all that a narrowed
     * user adds, which is what one connection could. */
    PASS_FEW_ROWS = PASS_MAX_RATIO * PASS_FREE_ROWS
};

struct pass {
    size_t job_count, op_count, submission_count;
    double size; /* of its ops, each with at least PASS_FREE_ROWS */
    struct job jobs[RUNNER_MAX_JOBS];
    const struct packed_weight *partners[RUNNER_MAX_JOBS][2]; /* each job's up and down */
    struct row_group groups[PASS_MAX_OPS];                    /* job by job */
    struct routing *routings[PASS_MAX_OPS];                   /* the same; they are the ops' own */
    struct submission *submissions[PASS_MAX_OPS];
};

/* In multiplications, as if the op had at least so many rows. On a stack, rows seldom visit the
 * same experts and so are seldom free: each expert that it may read counts as PASS_FREE_ROWS. */
double pass_op_size(const struct admitted_op *op, int64_t least_rows);

/* Fills a pass, which may hold anything, starting from a submission of ops that is in none. The
 * policy must just have chosen that submission. */
void pass_gather(struct pass *pass, struct submission *lead, struct policy *policy);

/* Whether nobody wants its results any more. */
bool pass_is_cancelled(const struct pass *pass);

/* The longest that a thread will take to notice the brake, having been asked for at most `ns`, or
 * with 0 for nothing. */
int64_t pass_fit_tasks(struct pass *pass, int64_t ns);

/* Counts its ops as done, with the rest of any list that had a bad index, and lets go of their
 * submissions. */
void pass_disband(struct pass *pass);

#endif
