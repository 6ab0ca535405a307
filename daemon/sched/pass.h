/* Merging. A pass takes the ops of one submission that can run side by side, and gives each weight
 * among them one job, together with other waiting ops on that weight. For the holder of the
 * schedule's lock.
 *
 * Nobody's result is ready before the whole pass is, so the submissions that share one must be of
 * about a size, and so must the parts of its users. */
#ifndef SCHED_PASS_H
#define SCHED_PASS_H

#include "daemon/sched/crew.h"
#include "daemon/sched/queues.h"
#include "daemon/sched/round.h"

enum {
    PASS_NO_HOME = -1,
    PASS_MAX_OPS = 1024,
    PASS_MAX_RATIO = 4, /* of sizes, either way */
    PASS_FREE_ROWS = CONVOY_FREE_ROWS,
    PASS_FEW_ROWS = PASS_MAX_RATIO * PASS_FREE_ROWS
};

/* A submission that needs a call is a pass by itself, with no jobs and one task. A pass's memory
 * serves one after another, and lasts as long as the workers do. */
struct pass {
    struct round round;
    struct pass *next_ended; /* see schedule_post */

    /* The schedule's. */
    uint64_t number;   /* from 1 */
    struct flow *lead; /* of its flows, the one that has had the least */
    struct crew crew;
    int width, lanes; /* the workers that it repays, and the lanes of its rounds */
    int wanted;       /* the workers that its round can use; or between rounds, its width */
    int home;         /* of several, the one that has all its weights; or PASS_NO_HOME */
    struct user *opener;
    uint64_t found_no_room; /* 0, or one more than schedule.endings when its last try failed */
    bool has_round;
    bool wants_workers; /* it has fewer workers than it wants */
    bool is_urgent;     /* it must get to the end of its round, whoever is due */
    bool is_timed;      /* for the tuner */
    int64_t opened_ns, dealt_ns;
    int64_t ahead_ns;               /* for which its weights had been read ahead */
    int64_t work_ns, arithmetic_ns; /* the planner's estimates, for one core */
    int64_t task_ns, limit_ns;      /* its longest task, and how short they were asked to be */
    int64_t charged_ns;             /* of round.busy_ns */
    int64_t run_ns;                 /* for which it has had workers without a break */
    TAILQ_ENTRY(pass) link;         /* open, or spare */
    TAILQ_ENTRY(pass) in_wanting;

    size_t job_count, op_count, submission_count;
    double size; /* of its ops, each with at least PASS_FREE_ROWS */
    struct submission *submissions[PASS_MAX_OPS];
    struct job jobs[ROUND_MAX_JOBS];
    const struct packed_weight *partners[ROUND_MAX_JOBS][2]; /* each job's up and down */
    struct row_group groups[PASS_MAX_OPS];                   /* job by job */
    struct routing *routings[PASS_MAX_OPS];                  /* the same; they are the ops' own */
};

static inline bool pass_is_function(const struct pass *pass)
{
    return pass->job_count == 0;
}

/* In multiplications, as if the op had at least so many rows. On a stack, rows seldom visit the
 * same experts and so are seldom free: each expert that it may read counts as PASS_FREE_ROWS. */
double pass_op_size(const struct admitted_op *op, int64_t least_rows);

/* Fills a pass that has a new number, starting from the submission that is due. */
void pass_gather(struct pass *pass, struct submission *lead, struct queues *queues);

/* The flows whose first submissions it has. There is room for PASS_MAX_OPS. */
size_t pass_list_flows(const struct pass *pass, struct flow **flows);

/* Whether nobody wants its results any more. */
bool pass_is_cancelled(const struct pass *pass);

/* Counts its ops as done, with the rest of any list that had a bad index, and gives their
 * submissions back. */
void pass_disband(struct pass *pass, struct queues *queues);

#endif
