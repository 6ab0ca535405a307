/* Tells the policy whose each queue is, and about its first submission. */
#include "daemon/sched/schedule.h"

#include <search.h>
#include <stdlib.h>

struct user_entry {
    uid_t uid;
    struct user user;
};

/* The daemon's own work gets this much of the smallest share of any user. */
#define BACKGROUND_SHARE 0.01

void schedule_init(struct schedule *schedule)
{
    TAILQ_INIT(&schedule->finished);
    schedule->background.share = BACKGROUND_SHARE;
    policy_init(&schedule->policy);
}

void schedule_clear(struct schedule *schedule)
{
    tdestroy(schedule->users, free);
}

static int compare_users(const void *left, const void *right)
{
    uid_t a = ((const struct user_entry *)left)->uid;
    uid_t b = ((const struct user_entry *)right)->uid;
    return (a > b) - (a < b);
}

/* A user outlasts its connections, so that connecting anew sheds no debt. Without memory for one,
 * the queue is served with the daemon's own work. */
static struct user *user_for(struct schedule *schedule, const struct account *account)
{
    struct user_entry *fresh = account ? malloc(sizeof *fresh) : NULL;
    if (!fresh)
        return &schedule->background;
    *fresh = (struct user_entry){account->uid, {.share = account->share}};
    struct user_entry **found = tsearch(fresh, &schedule->users, compare_users);
    if (!found || *found != fresh)
        free(fresh);
    if (schedule->background.share > BACKGROUND_SHARE * account->share)
        schedule->background.share = BACKGROUND_SHARE * account->share;
    return found ? &(*found)->user : &schedule->background;
}

static uint64_t weight_to_share(const struct submission *submission)
{
    if (submission->kind != SUBMISSION_OPS || submission->pass || submission->batch.awaits_check)
        return 0;
    const struct admitted_op *op = &submission->batch.ops[submission->done];
    return op->rows.rows <= PASS_FEW_ROWS ? op->contents[0]->serial : 0;
}

static void request_run(struct schedule *schedule, struct submission_queue *queue, int64_t now_ns)
{
    const struct submission *first = TAILQ_FIRST(&queue->submissions);
    if (first && queue->flow.state != FLOW_WAITING && queue->flow.state != FLOW_RUNNING)
        policy_request(&schedule->policy, &queue->flow, weight_to_share(first),
                       atomic_load_explicit(&queue->priority, memory_order_relaxed), now_ns);
}

static void finish(struct schedule *schedule, struct submission *submission)
{
    struct submission_queue *queue = submission->queue;
    if (submission == TAILQ_FIRST(&queue->submissions) && queue->flow.state == FLOW_WAITING)
        policy_withdraw(&schedule->policy, &queue->flow);
    TAILQ_REMOVE(&queue->submissions, submission, link);
    schedule->submission_count--;
    if (submission->kind == SUBMISSION_CLOSE)
        policy_forget(&schedule->policy, &queue->flow);
    TAILQ_INSERT_TAIL(&schedule->finished, submission, link);
}

static bool needs_run(const struct submission *submission)
{
    bool is_work = submission->kind == SUBMISSION_OPS || submission->kind == SUBMISSION_FUNCTION;
    return submission->pass || (is_work && !atomic_load(&submission->cancelled));
}

static void skip_needless(struct schedule *schedule, struct submission_queue *queue, int64_t now_ns)
{
    for (struct submission *first;
         (first = TAILQ_FIRST(&queue->submissions)) && !needs_run(first);) {
        policy_withdraw(&schedule->policy, &queue->flow);
        finish(schedule, first);
    }
    request_run(schedule, queue, now_ns);
}

void schedule_add(struct schedule *schedule, struct submission *submission, int64_t now_ns)
{
    struct submission_queue *queue = submission->queue;
    if (!queue->flow.user) {
        queue->flow.user = user_for(schedule, queue->account);
        TAILQ_INIT(&queue->submissions);
    }
    schedule->submission_count++;
    TAILQ_INSERT_TAIL(&queue->submissions, submission, link);
    submission->waiting_since_ns = now_ns;
    if (submission == TAILQ_FIRST(&queue->submissions))
        skip_needless(schedule, queue, now_ns);
}

void schedule_sweep(struct schedule *schedule, struct submission_queue *queue, int64_t now_ns)
{
    for (struct submission *submission = TAILQ_FIRST(&queue->submissions), *next; submission;
         submission = next) {
        next = TAILQ_NEXT(submission, link);
        if (submission->kind != SUBMISSION_OPS || !atomic_load(&submission->cancelled))
            continue;
        if (submission->pass)
            schedule->has_cancelled_pass = true;
        else if (submission != schedule->running)
            finish(schedule, submission);
    }
    request_run(schedule, queue, now_ns);
}

static struct submission *find_cancelled_pass(struct schedule *schedule)
{
    if (!schedule->has_cancelled_pass)
        return NULL;
    struct submission *submission;
    EACH (flow, flow, &schedule->policy.flows)
        TAILQ_FOREACH (submission, &queue_of(flow)->submissions, link)
            if (submission->pass && pass_is_cancelled(submission->pass))
                return submission;
    schedule->has_cancelled_pass = false;
    return NULL;
}

struct submission *schedule_next(struct schedule *schedule, int64_t now_ns, bool *linger)
{
    for (;;) {
        struct decision decision = policy_decide(&schedule->policy, now_ns);
        struct submission *cancelled = find_cancelled_pass(schedule);
        if (cancelled) {
            *linger = false;
            return cancelled;
        }
        *linger = decision.linger;
        if (!decision.lead)
            return NULL;
        struct submission_queue *queue = queue_of(decision.lead);
        if (needs_run(TAILQ_FIRST(&queue->submissions)))
            return TAILQ_FIRST(&queue->submissions);
        skip_needless(schedule, queue, now_ns);
    }
}

void schedule_begin_run(struct schedule *schedule, struct submission *lead)
{
    schedule->running = lead;
    policy_join_run(&schedule->policy, &lead->queue->flow);
    for (size_t i = 0; lead->pass && i < lead->pass->submission_count; i++) {
        const struct submission *submission = lead->pass->submissions[i];
        if (submission != lead && submission == TAILQ_FIRST(&submission->queue->submissions))
            policy_join_run(&schedule->policy, &submission->queue->flow);
    }
}

void schedule_end_run(struct schedule *schedule, struct submission *lead, bool completed,
                      int64_t now_ns)
{
    policy_end_run(&schedule->policy, completed, now_ns);
    schedule->running = NULL;
    if (!completed)
        return;
    struct pass *pass = lead->pass;
    struct submission *const *submissions = pass ? pass->submissions : &lead;
    size_t count = pass ? pass->submission_count : 1;
    if (pass)
        pass_disband(pass);
    for (size_t i = 0; i < count; i++)
        if (submissions[i]->done == submissions[i]->batch.count ||
            atomic_load(&submissions[i]->cancelled))
            finish(schedule, submissions[i]);
    for (size_t i = 0; i < count; i++)
        request_run(schedule, submissions[i]->queue, now_ns);
}
