/* Finds the ops that can share a pass over a weight. */
#include "daemon/sched/pass.h"

#include "daemon/tenant/stages.h"

#include <math.h>

_Static_assert(STAGES_WINDOW <= RUNNER_MAX_JOBS, "a whole stage fits in a pass");

/* Sizes are as pass_op_size gives them. */
struct gathering {
    struct pass *pass;
    double lead_size;  /* with free rows */
    double row_size;   /* of one row on each of the pass's weights */
    bool is_trial;     /* ops are only added up, and not taken */
    double queue_size; /* from the queue at hand */
};

static double row_size(const struct admitted_op *op)
{
    return routing_visit_size(&op->routing, op->weight) * (double)larger(op->routing.per_row, 1);
}

double pass_op_size(const struct admitted_op *op, int64_t least_rows)
{
    const struct packed_weight *weight = op->weight;
    if (weight->experts == 0)
        return row_size(op) * (double)larger(op->rows.rows, least_rows);
    const int64_t visits = larger(op->rows.rows * op->routing.per_row, 1);
    return routing_visit_size(&op->routing, weight) *
           (double)larger(visits, PASS_FREE_ROWS * smaller(visits, weight->experts));
}

static size_t stage_end(const struct submission *submission)
{
    const struct admitted_op *ops = submission->batch.ops;
    size_t end = submission->done + 1;
    while (end < submission->batch.count && ops[end].stage == ops[submission->done].stage)
        end++;
    return end;
}

/* What the submission would wait for if it ran by itself. */
static double stage_size(const struct submission *submission)
{
    double size = 0;
    for (size_t i = submission->done, end = stage_end(submission); i < end; i++)
        size += pass_op_size(&submission->batch.ops[i], PASS_FREE_ROWS);
    return size;
}

static struct job *job_for(struct pass *pass, const struct admitted_op *op)
{
    for (size_t i = 0; i < pass->job_count; i++)
        if (pass->jobs[i].weight == op->weight && pass->jobs[i].method == op->method &&
            pass->partners[i][0] == op->routing.up && pass->partners[i][1] == op->routing.down)
            return &pass->jobs[i];
    return NULL;
}

/* Order means nothing within a stage, so the op trades places with the first that is not taken. */
static void take(struct pass *pass, struct submission *submission, size_t index, struct job *job)
{
    struct admitted_op *ops = submission->batch.ops;
    struct admitted_op op = ops[index];
    ops[index] = ops[submission->done + submission->taken];
    ops[submission->done + submission->taken] = op;

    if (submission->taken++ == 0)
        pass->submissions[pass->submission_count++] = submission;
    submission->pass = pass;
    pass->op_count++;
    pass->size += pass_op_size(&op, PASS_FREE_ROWS);
    job->group_count++;
}

static struct gathering take_lead(struct pass *pass, struct submission *lead)
{
    struct gathering gathering = {.pass = pass, .lead_size = stage_size(lead)};
    for (size_t i = lead->done, end = stage_end(lead); i < end; i++) {
        const struct admitted_op *op = &lead->batch.ops[i];
        if (!job_for(pass, op)) {
            pass->partners[pass->job_count][0] = op->routing.up;
            pass->partners[pass->job_count][1] = op->routing.down;
            pass->jobs[pass->job_count++] =
                (struct job){.weight = op->weight, .method = op->method};
            gathering.row_size += row_size(op);
        }
        lead->queue->flow.user->pass_size += pass_op_size(op, 1);
        take(pass, lead, i, job_for(pass, op));
    }
    return gathering;
}

static void merge_submission(struct gathering *gathering, struct submission *submission)
{
    struct pass *pass = gathering->pass;
    struct user *user = submission->queue->flow.user;
    if (submission->kind != SUBMISSION_OPS || submission->pass || submission->batch.awaits_check ||
        atomic_load(&submission->cancelled) ||
        gathering->lead_size > PASS_MAX_RATIO * stage_size(submission))
        return;
    for (size_t i = submission->done, end = stage_end(submission); i < end; i++) {
        struct job *job = job_for(pass, &submission->batch.ops[i]);
        double size = pass_op_size(&submission->batch.ops[i], 1);
        if (!job || pass->op_count == PASS_MAX_OPS ||
            gathering->queue_size + size > PASS_MAX_RATIO * gathering->lead_size ||
            user->pass_size + size > user->pass_limit)
            continue;
        gathering->queue_size += size;
        user->pass_size += size;
        if (!gathering->is_trial)
            take(pass, submission, i, job);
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
        struct submission *submission = TAILQ_FIRST(&queue_of(flow)->submissions);
        for (int i = 0; submission && i < PASS_LOOKAHEAD;
             i++, submission = TAILQ_NEXT(submission, link))
            merge_submission(gathering, submission);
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
        job->routings = job->weight->experts > 0 ? &pass->routings[next - pass->groups] : NULL;
        next += job->group_count;
        job->group_count = 0;
    }
    for (struct submission **submission = pass->submissions;
         submission < pass->submissions + pass->submission_count; submission++) {
        struct admitted_op *ops = (*submission)->batch.ops + (*submission)->done;
        for (struct admitted_op *op = ops; op < ops + (*submission)->taken; op++) {
            struct job *job = job_for(pass, op);
            size_t index = (size_t)(job->groups - pass->groups) + job->group_count++;
            pass->groups[index] = op->rows;
            pass->routings[index] = &op->routing;
        }
    }
}

void pass_gather(struct pass *pass, struct submission *lead, struct policy *policy)
{
    pass->job_count = pass->op_count = pass->submission_count = 0;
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
    for (size_t i = 0; i < pass->submission_count; i++)
        if (!atomic_load_explicit(&pass->submissions[i]->cancelled, memory_order_relaxed))
            return false;
    return true;
}

int64_t pass_fit_tasks(struct pass *pass, int64_t ns)
{
    int64_t longest = 0;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        if (ns > 0)
            job_shorten_tasks(job, ns);
        longest = larger(longest, job_compute_ns(job));
    }
    return longest;
}

static bool has_fault(const struct submission *submission)
{
    for (size_t i = submission->done; i < submission->done + submission->taken; i++)
        if (submission->batch.ops[i].routing.fault.is_set)
            return true;
    return false;
}

void pass_disband(struct pass *pass)
{
    for (size_t i = 0; i < pass->submission_count; i++) {
        struct submission *submission = pass->submissions[i];
        submission->done =
            has_fault(submission) ? submission->batch.count : submission->done + submission->taken;
        submission->taken = 0;
        submission->pass = NULL;
    }
}
