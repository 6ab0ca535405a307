/* Tells the policy about the first task of each lane. */
#include "daemon/sched/schedule.h"

void schedule_init(struct schedule *schedule)
{
    TAILQ_INIT(&schedule->finished);
    policy_init(&schedule->policy);
}

static uint64_t weight_to_share(const struct task *task)
{
    if (task->kind != TASK_OPS || task->pass || task->batch.awaits_check)
        return 0;
    const struct admitted_op *op = &task->batch.ops[task->done];
    return op->rows.rows <= PASS_FEW_ROWS ? op->content->serial : 0;
}

static void request_turn(struct schedule *schedule, struct lane *lane, int64_t now_ns)
{
    const struct task *first = TAILQ_FIRST(&lane->tasks);
    if (first && lane->member.state != MEMBER_WAITING && lane->member.state != MEMBER_RIDING)
        policy_request(&schedule->policy, &lane->member, weight_to_share(first),
                       atomic_load_explicit(&lane->priority, memory_order_relaxed), now_ns);
}

static void finish(struct schedule *schedule, struct task *task)
{
    struct lane *lane = task->lane;
    if (task == TAILQ_FIRST(&lane->tasks) && lane->member.state == MEMBER_WAITING)
        policy_withdraw(&schedule->policy, &lane->member);
    TAILQ_REMOVE(&lane->tasks, task, link);
    if (TAILQ_EMPTY(&lane->tasks))
        LIST_REMOVE(lane, link);
    if (task->kind == TASK_FAREWELL)
        policy_forget(&schedule->policy, &lane->member);
    TAILQ_INSERT_TAIL(&schedule->finished, task, link);
}

static bool needs_turn(const struct task *task)
{
    bool is_work = task->kind == TASK_OPS || task->kind == TASK_CHORE;
    return task->pass || (is_work && !atomic_load(&task->cancelled));
}

static void skip_needless(struct schedule *schedule, struct lane *lane, int64_t now_ns)
{
    for (struct task *first; (first = TAILQ_FIRST(&lane->tasks)) && !needs_turn(first);) {
        policy_withdraw(&schedule->policy, &lane->member);
        finish(schedule, first);
    }
    request_turn(schedule, lane, now_ns);
}

void schedule_add(struct schedule *schedule, struct task *task, int64_t now_ns)
{
    struct lane *lane = task->lane;
    if (TAILQ_EMPTY(&lane->tasks)) {
        TAILQ_INIT(&lane->tasks);
        LIST_INSERT_HEAD(&schedule->lanes, lane, link);
    }
    TAILQ_INSERT_TAIL(&lane->tasks, task, link);
    task->waiting_since_ns = now_ns;
    if (task == TAILQ_FIRST(&lane->tasks))
        skip_needless(schedule, lane, now_ns);
}

void schedule_sweep(struct schedule *schedule, struct lane *lane, int64_t now_ns)
{
    for (struct task *task = TAILQ_FIRST(&lane->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (task->kind != TASK_OPS || !atomic_load(&task->cancelled))
            continue;
        if (task->pass)
            schedule->has_cancelled_pass = true;
        else if (task != schedule->running)
            finish(schedule, task);
    }
    request_turn(schedule, lane, now_ns);
}

static struct task *find_cancelled_pass(struct schedule *schedule)
{
    if (!schedule->has_cancelled_pass)
        return NULL;
    struct lane *lane;
    struct task *task;
    LIST_FOREACH (lane, &schedule->lanes, link)
        TAILQ_FOREACH (task, &lane->tasks, link)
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
        struct lane *lane = (struct lane *)((char *)decision.lead - offsetof(struct lane, member));
        if (needs_turn(TAILQ_FIRST(&lane->tasks)))
            return TAILQ_FIRST(&lane->tasks);
        skip_needless(schedule, lane, now_ns);
    }
}

void schedule_begin_turn(struct schedule *schedule, struct task *lead)
{
    schedule->running = lead;
    policy_board(&schedule->policy, &lead->lane->member);
    for (size_t i = 0; lead->pass && i < lead->pass->task_count; i++) {
        const struct task *task = lead->pass->tasks[i];
        if (task != lead && task == TAILQ_FIRST(&task->lane->tasks))
            policy_board(&schedule->policy, &task->lane->member);
    }
}

void schedule_end_turn(struct schedule *schedule, struct task *lead, bool completed,
                       int64_t began_ns, int64_t now_ns)
{
    policy_alight(&schedule->policy, now_ns - began_ns, completed, now_ns);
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
        request_turn(schedule, tasks[i]->lane, now_ns);
}
