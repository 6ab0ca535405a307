/* Finds the ops that can share a pass over a weight. */
#include "daemon/sched/pass.h"

#include "daemon/tenant/stages.h"

#include <math.h>

_Static_assert(STAGES_WINDOW <= REGION_MAX_JOBS, "a whole stage fits in a pass");

/* Sizes are as pass_op_size gives them. */
struct gathering {
    struct pass *pass;
    double lead_size;  /* with free rows */
    double row_size;   /* of one row on each of the pass's weights */
    bool is_trial;     /* ops are only added up, and not taken */
    double queue_size; /* from the queue at hand */
};

double pass_op_size(const struct admitted_op *op, int64_t least_rows)
{
    const struct packed_weight *weight = op->weight;
    return (double)(weight->n * weight->k) * (double)larger(op->rows.rows, least_rows);
}

static size_t stage_end(const struct task *task)
{
    const struct admitted_op *ops = task->batch.ops;
    size_t end = task->done + 1;
    while (end < task->batch.count && ops[end].stage == ops[task->done].stage)
        end++;
    return end;
}

/* What the task would wait for if it ran by itself. */
static double stage_size(const struct task *task)
{
    double size = 0;
    for (size_t i = task->done, end = stage_end(task); i < end; i++)
        size += pass_op_size(&task->batch.ops[i], PASS_FREE_ROWS);
    return size;
}

static struct job *job_for(struct pass *pass, const struct admitted_op *op)
{
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++)
        if (job->weight == op->weight)
            return job;
    return NULL;
}

/* Order means nothing within a stage, so the op trades places with the first that is not taken. */
static void take(struct pass *pass, struct task *task, size_t index, struct job *job)
{
    struct admitted_op *ops = task->batch.ops;
    struct admitted_op op = ops[index];
    ops[index] = ops[task->done + task->taken];
    ops[task->done + task->taken] = op;

    if (task->taken++ == 0)
        pass->tasks[pass->task_count++] = task;
    task->pass = pass;
    pass->op_count++;
    pass->size += pass_op_size(&op, PASS_FREE_ROWS);
    job->group_count++;
}

static struct gathering take_lead(struct pass *pass, struct task *lead)
{
    struct gathering gathering = {.pass = pass, .lead_size = stage_size(lead)};
    for (size_t i = lead->done, end = stage_end(lead); i < end; i++) {
        const struct admitted_op *op = &lead->batch.ops[i];
        if (!job_for(pass, op)) {
            pass->jobs[pass->job_count++] = (struct job){.weight = op->weight};
            gathering.row_size += (double)(op->weight->n * op->weight->k);
        }
        lead->queue->flow.user->pass_size += pass_op_size(op, 1);
        take(pass, lead, i, job_for(pass, op));
    }
    return gathering;
}

static void merge_task(struct gathering *gathering, struct task *task)
{
    struct pass *pass = gathering->pass;
    struct user *user = task->queue->flow.user;
    if (task->kind != TASK_OPS || task->pass || task->batch.awaits_check ||
        atomic_load(&task->cancelled) || gathering->lead_size > PASS_MAX_RATIO * stage_size(task))
        return;
    for (size_t i = task->done, end = stage_end(task); i < end; i++) {
        struct job *job = job_for(pass, &task->batch.ops[i]);
        double size = pass_op_size(&task->batch.ops[i], 1);
        if (!job || pass->op_count == PASS_MAX_OPS ||
            gathering->queue_size + size > PASS_MAX_RATIO * gathering->lead_size ||
            user->pass_size + size > user->pass_limit)
            continue;
        gathering->queue_size += size;
        user->pass_size += size;
        if (!gathering->is_trial)
            take(pass, task, i, job);
    }
}

/* In the order of their requests, so that limited places go round. */
static void merge_queues(struct gathering *gathering, const struct policy *policy)
{
    EACH (flow, flow, &policy->flows) {
        const struct user *user = flow->user;
        if (user->pass_size >= user->pass_limit || (user->is_rationed && !policy_has_claim(flow)))
            continue;
        gathering->queue_size = 0;
        struct task *task = TAILQ_FIRST(&queue_of(flow)->tasks);
        for (int i = 0; task && i < PASS_LOOKAHEAD; i++, task = TAILQ_NEXT(task, link))
            merge_task(gathering, task);
    }
}

/* A user that offers far more than the least that any user does is rationed: it may add that much,
 * and the rows that cost next to nothing. Otherwise the others would wait for all of its ops. If
 * the lead alone is over its ration, its user has the pass to itself. */
static void ration_users(struct gathering gathering, struct policy *policy, struct user *leader)
{
    double lead_size = leader->pass_size;
    gathering.is_trial = true;
    merge_queues(&gathering, policy);

    double least = INFINITY;
    double total = 0;
    EACH (user, user, &policy->users) {
        least = user->pass_size > 0 && user->pass_size < least ? user->pass_size : least;
        total += user->pass_size;
    }
    double ration = least + floor(policy->spare_rows) * gathering.row_size;
    double unrationed = fmax(ration, CONVOY_MAX_RATIO * least);
    bool is_free = total <= PASS_FREE_ROWS * gathering.row_size;
    bool is_private = !is_free && lead_size > unrationed;
    EACH (user, user, &policy->users) {
        user->is_rationed = !is_free && !is_private && user->pass_size > unrationed;
        if (user->is_rationed)
            user->pass_limit = ration;
        else if (is_private && user != leader)
            user->pass_limit = 0;
        user->pass_size = user == leader ? lead_size : 0;
    }
}

static void lay_out_groups(struct pass *pass)
{
    struct row_group *next = pass->groups;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        job->groups = next;
        next += job->group_count;
        job->group_count = 0;
    }
    for (struct task **task = pass->tasks; task < pass->tasks + pass->task_count; task++) {
        const struct admitted_op *ops = (*task)->batch.ops + (*task)->done;
        for (const struct admitted_op *op = ops; op < ops + (*task)->taken; op++) {
            struct job *job = job_for(pass, op);
            pass->groups[job->groups - pass->groups + job->group_count++] = op->rows;
        }
    }
}

void pass_gather(struct pass *pass, struct task *lead, struct policy *policy)
{
    pass->job_count = pass->op_count = pass->task_count = 0;
    pass->size = 0;
    EACH (user, user, &policy->users)
        user->pass_size = 0;
    struct gathering gathering = take_lead(pass, lead);

    EACH (user, user, &policy->users)
        user->pass_limit =
            pause_is_narrowed(policy, user) ? PASS_FEW_ROWS * gathering.row_size : INFINITY;
    if (has_several_users(policy))
        ration_users(gathering, policy, lead->queue->flow.user);
    merge_queues(&gathering, policy);
    lay_out_groups(pass);
}

bool pass_is_cancelled(const struct pass *pass)
{
    for (size_t i = 0; i < pass->task_count; i++)
        if (!atomic_load_explicit(&pass->tasks[i]->cancelled, memory_order_relaxed))
            return false;
    return true;
}

int64_t pass_fit_pieces(struct pass *pass, int64_t ns)
{
    int64_t longest = 0;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        if (ns > 0)
            job_shorten_pieces(job, ns);
        longest = larger(longest, job_piece_ns(job));
    }
    return longest;
}

void pass_disband(struct pass *pass)
{
    for (size_t i = 0; i < pass->task_count; i++) {
        struct task *task = pass->tasks[i];
        task->done += task->taken;
        task->taken = 0;
        task->pass = NULL;
    }
}
