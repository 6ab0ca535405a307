/* Tells the policy whose each queue is, and about its first task. */
#include "daemon/sched/schedule.h"

#include <search.h>
#include <stdlib.h>

struct user_entry {
    const struct account *account;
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

static int compare_accounts(const void *left, const void *right)
{
    uid_t a = ((const struct user_entry *)left)->account->uid;
    uid_t b = ((const struct user_entry *)right)->account->uid;
    return (a > b) - (a < b);
}

/* A user lasts as its account does, so that connecting anew sheds no debt. Without memory for one,
 * the queue is served with the daemon's own work. */
static struct user *user_for(struct schedule *schedule, const struct account *account)
{
    struct user_entry *fresh = account ? malloc(sizeof *fresh) : NULL;
    if (!fresh)
        return &schedule->background;
    *fresh = (struct user_entry){account, {.share = account->share}};
    struct user_entry **found = tsearch(fresh, &schedule->users, compare_accounts);
    if (!found || *found != fresh)
        free(fresh);
    if (schedule->background.share > BACKGROUND_SHARE * account->share)
        schedule->background.share = BACKGROUND_SHARE * account->share;
    return found ? &(*found)->user : &schedule->background;
}

static uint64_t weight_to_share(const struct task *task)
{
    if (task->kind != TASK_OPS || task->pass || task->batch.awaits_check)
        return 0;
    const struct admitted_op *op = &task->batch.ops[task->done];
    return op->rows.rows <= PASS_FEW_ROWS ? op->content->serial : 0;
}

static void request_run(struct schedule *schedule, struct task_queue *queue, int64_t now_ns)
{
    const struct task *first = TAILQ_FIRST(&queue->tasks);
    if (first && queue->flow.state != FLOW_WAITING && queue->flow.state != FLOW_RUNNING)
        policy_request(&schedule->policy, &queue->flow, weight_to_share(first),
                       atomic_load_explicit(&queue->priority, memory_order_relaxed), now_ns);
}

static void finish(struct schedule *schedule, struct task *task)
{
    struct task_queue *queue = task->queue;
    if (task == TAILQ_FIRST(&queue->tasks) && queue->flow.state == FLOW_WAITING)
        policy_withdraw(&schedule->policy, &queue->flow);
    TAILQ_REMOVE(&queue->tasks, task, link);
    schedule->task_count--;
    if (task->kind == TASK_CLOSE)
        policy_forget(&schedule->policy, &queue->flow);
    TAILQ_INSERT_TAIL(&schedule->finished, task, link);
}

static bool needs_run(const struct task *task)
{
    bool is_work = task->kind == TASK_OPS || task->kind == TASK_FUNCTION;
    return task->pass || (is_work && !atomic_load(&task->cancelled));
}

static void skip_needless(struct schedule *schedule, struct task_queue *queue, int64_t now_ns)
{
    for (struct task *first; (first = TAILQ_FIRST(&queue->tasks)) && !needs_run(first);) {
        policy_withdraw(&schedule->policy, &queue->flow);
        finish(schedule, first);
    }
    request_run(schedule, queue, now_ns);
}

void schedule_add(struct schedule *schedule, struct task *task, int64_t now_ns)
{
    struct task_queue *queue = task->queue;
    if (!queue->flow.user) {
        queue->flow.user = user_for(schedule, queue->account);
        TAILQ_INIT(&queue->tasks);
    }
    schedule->task_count++;
    TAILQ_INSERT_TAIL(&queue->tasks, task, link);
    task->waiting_since_ns = now_ns;
    if (task == TAILQ_FIRST(&queue->tasks))
        skip_needless(schedule, queue, now_ns);
}

void schedule_sweep(struct schedule *schedule, struct task_queue *queue, int64_t now_ns)
{
    for (struct task *task = TAILQ_FIRST(&queue->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (task->kind != TASK_OPS || !atomic_load(&task->cancelled))
            continue;
        if (task->pass)
            schedule->has_cancelled_pass = true;
        else if (task != schedule->running)
            finish(schedule, task);
    }
    request_run(schedule, queue, now_ns);
}

static struct task *find_cancelled_pass(struct schedule *schedule)
{
    if (!schedule->has_cancelled_pass)
        return NULL;
    struct task *task;
    EACH (flow, flow, &schedule->policy.flows)
        TAILQ_FOREACH (task, &queue_of(flow)->tasks, link)
            if (task->pass && pass_is_cancelled(task->pass))
                return task;
    schedule->has_cancelled_pass = false;
    return NULL;
}

struct task *schedule_next(struct schedule *schedule, int64_t now_ns, bool *linger)
{
    for (;;) {
        struct decision decision = policy_decide(&schedule->policy, now_ns);
        struct task *cancelled = find_cancelled_pass(schedule);
        if (cancelled) {
            *linger = false;
            return cancelled;
        }
        *linger = decision.linger;
        if (!decision.lead)
            return NULL;
        struct task_queue *queue = queue_of(decision.lead);
        if (needs_run(TAILQ_FIRST(&queue->tasks)))
            return TAILQ_FIRST(&queue->tasks);
        skip_needless(schedule, queue, now_ns);
    }
}

void schedule_begin_run(struct schedule *schedule, struct task *lead)
{
    schedule->running = lead;
    policy_join_run(&schedule->policy, &lead->queue->flow);
    for (size_t i = 0; lead->pass && i < lead->pass->task_count; i++) {
        const struct task *task = lead->pass->tasks[i];
        if (task != lead && task == TAILQ_FIRST(&task->queue->tasks))
            policy_join_run(&schedule->policy, &task->queue->flow);
    }
}

void schedule_end_run(struct schedule *schedule, struct task *lead, bool completed, int64_t now_ns)
{
    policy_end_run(&schedule->policy, completed, now_ns);
    schedule->running = NULL;
    if (!completed)
        return;
    struct pass *pass = lead->pass;
    struct task *const *tasks = pass ? pass->tasks : &lead;
    size_t count = pass ? pass->task_count : 1;
    if (pass)
        pass_disband(pass);
    for (size_t i = 0; i < count; i++)
        if (tasks[i]->done == tasks[i]->batch.count || atomic_load(&tasks[i]->cancelled))
            finish(schedule, tasks[i]);
    for (size_t i = 0; i < count; i++)
        request_run(schedule, tasks[i]->queue, now_ns);
}
