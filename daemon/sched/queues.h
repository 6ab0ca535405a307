/* The queues that have work, kept in step with the policy's flows. For the holder of the schedule's
 * lock. */
#ifndef SCHED_QUEUES_H
#define SCHED_QUEUES_H

#include "daemon/sched/submission.h"

enum {
    QUEUES_BUCKETS = 1024,

    /* Ops this small can all share a pass, and gain the most by it. */
    QUEUES_FEW_ROWS = 32
};

struct queues {
    struct request_times times;      /* of whatever is added now; the caller keeps them current */
    size_t submission_count;         /* in all the queues */
    struct submission_list finished; /* for the caller to take away */
    TAILQ_HEAD(, submission_queue) deferred;

    void *users;            /* a tsearch tree, by account */
    struct user background; /* of the queues with no account */
    struct policy policy;
    struct submission_list buckets[QUEUES_BUCKETS];
};

/* Starts from zeroes. */
void queues_init(struct queues *queues, int threads);
void queues_clear(struct queues *queues);

/* Queues a submission in submission->queue. */
void queues_add(struct queues *queues, struct submission *submission);

/* Finishes a queue's cancelled ops, wherever they are in it. Those in a pass finish with it. */
void queues_sweep(struct queues *queues, struct submission_queue *queue);

/* The submission that should start the next pass, or NULL. Those that need none, being cancelled or
 * only markers, finish on the way. */
struct submission *queues_due(struct queues *queues);

/* Keeps a queue's first submission from being due, until all such are resumed. */
void queues_defer(struct queues *queues, struct submission_queue *queue);
void queues_resume(struct queues *queues);

/* In the order of their arrival: the submissions that are free to join a pass and whose next op is
 * on this weight, among some others. */
static inline struct submission_list *queues_waiting_for(struct queues *queues,
                                                         const struct content *content)
{
    return &queues->buckets[content->serial % QUEUES_BUCKETS];
}

/* A submission joins a pass. They all leave it together, once their flows are no longer running. */
void queues_lend(struct queues *queues, struct submission *submission, struct pass *pass);
void queues_take_back(struct queues *queues, struct submission *const *submissions, size_t count);

/* Whether the submission's next step is to call a function, its own or to check its weights. */
static inline bool submission_needs_function(const struct submission *submission)
{
    return submission->kind == SUBMISSION_FUNCTION || submission->batch.awaits_check;
}

static inline bool submission_is_first(const struct submission *submission)
{
    return submission == TAILQ_FIRST(&submission->queue->submissions);
}

#endif
