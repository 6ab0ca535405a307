/* The queues that have work, kept in step with the policy's flows. For the dispatcher only. */
#ifndef SCHED_SCHEDULE_H
#define SCHED_SCHEDULE_H

#include "daemon/sched/pass.h"

struct schedule {
    size_t submission_count;         /* in all the queues */
    struct submission_list finished; /* for the caller to take away */
    struct submission *running;      /* the lead of the run under way, or NULL */
    bool has_cancelled_pass;         /* a hint: a paused pass may be wanted by nobody */
    void *users;                     /* a tsearch tree, by account */
    struct user background;          /* of the queues with no account */
    struct policy policy;
};

/* Starts from zeroes. */
void schedule_init(struct schedule *schedule);
void schedule_clear(struct schedule *schedule);

/* Queues a submission in submission->queue. */
void schedule_add(struct schedule *schedule, struct submission *submission, int64_t now_ns);

/* Finishes a queue's cancelled ops, wherever they are in it. Those in a pass finish when it ends,
 * which is next if all of its submissions are cancelled. It may be called during a run. */
void schedule_sweep(struct schedule *schedule, struct submission_queue *queue, int64_t now_ns);

/* Returns the submission that leads the next run. With NULL, `linger` says whether any are waiting.
 * Submissions that need no run, being cancelled or only markers, finish on the way. */
struct submission *schedule_next(struct schedule *schedule, int64_t now_ns, bool *linger);

/* A run is the lead's function, a step in checking its weights, or some or all of lead->pass. */
void schedule_begin_run(struct schedule *schedule, struct submission *lead);
void schedule_end_run(struct schedule *schedule, struct submission *lead, bool completed,
                      int64_t now_ns);

#endif
