/* Tells the policy whose each queue is, and about its first submission. */
#include "daemon/sched/queues.h"

#include <search.h>
#include <stdlib.h>

struct user_entry {
    uid_t uid;
    struct user user;
};

/* The daemon's own work gets this much of the smallest share of any user. */
#define BACKGROUND_SHARE 0.01

void queues_init(struct queues *queues, int threads)
{
    TAILQ_INIT(&queues->finished);
    TAILQ_INIT(&queues->deferred);
    for (int i = 0; i < QUEUES_BUCKETS; i++)
        TAILQ_INIT(&queues->buckets[i]);
    queues->background.share = BACKGROUND_SHARE;
    policy_init(&queues->policy, threads);
}

void queues_clear(struct queues *queues)
{
    tdestroy(queues->users, free);
}

static int compare_users(const void *left, const void *right)
{
    uid_t a = ((const struct user_entry *)left)->uid;
    uid_t b = ((const struct user_entry *)right)->uid;
    return (a > b) - (a < b);
}

/* A user outlasts its connections, so that connecting anew sheds no debt. Without memory for one,
 * the queue is served with the daemon's own work. */
static struct user *user_for(struct queues *queues, const struct account *account)
{
    struct user_entry *fresh = account ? malloc(sizeof *fresh) : NULL;
    if (!fresh)
        return &queues->background;
    *fresh = (struct user_entry){account->uid, {.share = account->share}};
    struct user_entry **found = tsearch(fresh, &queues->users, compare_users);
    if (!found || *found != fresh)
        free(fresh);
    if (queues->background.share > BACKGROUND_SHARE * account->share)
        queues->background.share = BACKGROUND_SHARE * account->share;
    return found ? &(*found)->user : &queues->background;
}

/* ---- Finding submissions by weight ---- */

static const struct admitted_op *next_op(const struct submission *submission)
{
    const bool has_one = submission->kind == SUBMISSION_OPS && !submission->batch.awaits_check;
    return has_one ? &submission->batch.ops[submission->done] : NULL;
}

static void offer(struct queues *queues, struct submission *submission)
{
    const struct admitted_op *op = next_op(submission);
    if (!op)
        return;
    submission->bucket = queues_waiting_for(queues, op->contents[0]);
    TAILQ_INSERT_TAIL(submission->bucket, submission, in_bucket);
}

static void withhold(struct submission *submission)
{
    if (submission->bucket)
        TAILQ_REMOVE(submission->bucket, submission, in_bucket);
    submission->bucket = NULL;
}

/* ---- A queue's first submission ---- */

static void leave_line(struct queues *queues, struct submission_queue *queue)
{
    if (queue->is_in_line)
        TAILQ_REMOVE(&queues->deferred, queue, in_line);
    queue->is_in_line = false;
}

static void finish(struct queues *queues, struct submission *submission)
{
    struct submission_queue *queue = submission->queue;
    if (submission_is_first(submission) && queue->flow.state != FLOW_AWAY) {
        policy_withdraw(&queues->policy, &queue->flow);
        leave_line(queues, queue);
    }
    if (submission->kind == SUBMISSION_CLOSE)
        policy_forget(&queues->policy, &queue->flow);
    withhold(submission);
    TAILQ_REMOVE(&queue->submissions, submission, link);
    queues->submission_count--;
    TAILQ_INSERT_TAIL(&queues->finished, submission, link);
}

static bool needs_pass(const struct submission *submission)
{
    bool is_work = submission->kind == SUBMISSION_OPS || submission->kind == SUBMISSION_FUNCTION;
    return submission->pass || (is_work && !atomic_load(&submission->cancelled));
}

/* The first may already have been merged into a pass, while it was further back. */
static void advance(struct queues *queues, struct submission_queue *queue)
{
    struct submission *first;
    while ((first = TAILQ_FIRST(&queue->submissions)) && !needs_pass(first))
        finish(queues, first);
    struct flow *flow = &queue->flow;
    if (!first || queue->is_in_line || (flow->state != FLOW_IDLE && flow->state != FLOW_AWAY))
        return;

    const struct admitted_op *op = next_op(first);
    const bool gains_by_merging = op && op->rows.rows <= QUEUES_FEW_ROWS;
    policy_request(&queues->policy, flow, gains_by_merging ? op->contents[0]->serial : 0,
                   atomic_load_explicit(&queue->priority, memory_order_relaxed), queues->times);
    if (first->pass)
        policy_start(&queues->policy, flow);
}

void queues_add(struct queues *queues, struct submission *submission)
{
    struct submission_queue *queue = submission->queue;
    if (!queue->flow.user) {
        queue->flow.user = user_for(queues, queue->account);
        TAILQ_INIT(&queue->submissions);
    }
    queues->submission_count++;
    TAILQ_INSERT_TAIL(&queue->submissions, submission, link);
    submission->waiting_since_ns = queues->times.now_ns;
    offer(queues, submission);
    advance(queues, queue);
}

void queues_sweep(struct queues *queues, struct submission_queue *queue)
{
    EACH (submission, submission, &queue->submissions, link)
        if (submission->kind == SUBMISSION_OPS && !needs_pass(submission))
            finish(queues, submission);
    advance(queues, queue);
}

struct submission *queues_due(struct queues *queues)
{
    for (struct flow *due; (due = policy_due(&queues->policy, queues->times.now_ns));) {
        struct submission *first = TAILQ_FIRST(&queue_of(due)->submissions);
        if (needs_pass(first))
            return first;
        advance(queues, queue_of(due));
    }
    return NULL;
}

void queues_defer(struct queues *queues, struct submission_queue *queue)
{
    policy_withdraw(&queues->policy, &queue->flow);
    queue->is_in_line = true;
    TAILQ_INSERT_TAIL(&queues->deferred, queue, in_line);
}

void queues_resume(struct queues *queues)
{
    EACH (submission_queue, queue, &queues->deferred, in_line) {
        leave_line(queues, queue);
        advance(queues, queue);
    }
}

/* ---- Passes ---- */

void queues_lend(struct queues *queues, struct submission *submission, struct pass *pass)
{
    withhold(submission);
    submission->pass = pass;
    if (submission_is_first(submission))
        policy_start(&queues->policy, &submission->queue->flow);
}

void queues_take_back(struct queues *queues, struct submission *const *submissions, size_t count)
{
    for (struct submission *const *each = submissions; each < submissions + count; each++) {
        (*each)->pass = NULL;
        if ((*each)->done == (*each)->batch.count || atomic_load(&(*each)->cancelled))
            finish(queues, *each);
        else
            offer(queues, *each);
    }
    for (size_t i = 0; i < count; i++)
        advance(queues, submissions[i]->queue);
}
