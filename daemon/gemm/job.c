/* Takes a job through its phases, and maps each task to a piece of the plan. */
#include "daemon/gemm/job.h"

#include "daemon/gemm/block.h"
#include "daemon/gemm/experts/routed.h"

#include <assert.h>

#define CYCLES_PER_NS 2.5 /* a server's core, with its vector units busy */

/* After any change to the plan. */
static void count_blocks(struct job *job)
{
    job->end = plan_blocks(&job->choice.plan);
    job->block_ns = (int64_t)(planner_block_cycles(&job->choice.plan) / CYCLES_PER_NS);
}

void job_start(struct job *job, struct workspace *workspace, struct tuner *tuner, bool alone)
{
    int64_t m = 0;
    for (size_t i = 0; i < job->group_count; i++)
        m += job->groups[i].rows;
    job->workspace = workspace;
    job->cuts = 1;
    if (m > 0) {
        job->choice = tuner_choose(tuner, job->method, job->weight, m, alone);
        count_blocks(job);
    }
}

void job_finish(struct job *job, struct tuner *tuner)
{
    assert(job->running == 0);
    workspace_release(&job->lease);
    if (job->end > 0 && !job->routings)
        tuner_finish(tuner, &job->choice, job->ns);
}

/* ---- Sharing packed A ---- */

static bool have_same_a(const struct job *job, const struct job *other)
{
    if (job->group_count != other->group_count)
        return false;
    for (size_t i = 0; i < job->group_count; i++) {
        const struct row_group *ours = &job->groups[i];
        const struct row_group *theirs = &other->groups[i];
        if (ours->a != theirs->a || ours->rows != theirs->rows ||
            ours->a_stride_bytes != theirs->a_stride_bytes || ours->a_dtype != theirs->a_dtype ||
            ours->a_zero_point != theirs->a_zero_point)
            return false;
    }
    return true;
}

/* The blocks of rows must be the same too. A narrower weight's plan may have more of them, but only
 * to occupy the threads, which the other job now helps to do. */
bool job_follow(struct job *job, struct job *earlier)
{
    struct plan *plan = &job->choice.plan;
    const struct plan *theirs = &earlier->choice.plan;
    if (job->routings || earlier->routings || job->end == 0 || !have_same_a(job, earlier) ||
        !packed_a_suits_both(job->weight, earlier->weight) || plan->kernel != theirs->kernel ||
        plan->mr != theirs->mr || plan->kc != theirs->kc || plan->m_blocks < theirs->m_blocks)
        return false;
    plan->m_blocks = theirs->m_blocks;
    plan->packed_m_blocks = theirs->packed_m_blocks;
    plan->l2_kc = theirs->l2_kc;
    count_blocks(job);
    job->twin = earlier;
    return true;
}

static bool twin_has_packed(const struct job *job)
{
    const struct job *twin = job->twin;
    return twin && twin->lease.data && twin->phase == TASK_COMPUTE &&
           twin->packed_index == job->packed_index;
}

/* ---- Phases ---- */

static int64_t c_tasks_per_packed_a(const struct job *job)
{
    return plan_packed_blocks(&job->choice.plan) * job->cuts;
}

static int64_t *next_in_phase(struct job *job)
{
    return task_writes_c(job->phase) ? &job->next : &job->prepared;
}

static int64_t phase_end(const struct job *job)
{
    if (job->phase == TASK_PACK_A)
        return packed_a_tasks(&job->a);
    if (job->phase == TASK_COMPUTE_PART)
        return job->end * job->choice.plan.k_parts;
    return smaller((job->packed_index + 1) * c_tasks_per_packed_a(job), job->end);
}

static enum task_kind multiplying_phase(const struct job *job)
{
    return job->choice.plan.k_parts > 1 ? TASK_COMPUTE_PART : TASK_COMPUTE;
}

/* For the rows of the next task that writes C. Returns false if there is no room for them. */
static bool begin_first_phase(struct job *job)
{
    const struct plan *plan = &job->choice.plan;
    job->packed_index = job->next / c_tasks_per_packed_a(job);
    job->a = (struct packed_a){plan, job->weight, job->groups,
                               plan_packed_rows(plan, job->packed_index), NULL};
    if (twin_has_packed(job)) {
        workspace_share(&job->lease, &job->twin->lease);
        job->a.data = job->lease.data;
        job->phase = TASK_COMPUTE;
        return true;
    }
    int64_t a_bytes = packed_a_stays_in_place(&job->a) ? 0 : packed_a_bytes(&job->a);
    int64_t parts_bytes = plan->k_parts > 1 ? job->end * plan->k_parts * plan_part_bytes(plan) : 0;
    if (a_bytes + parts_bytes > 0 &&
        !workspace_lease(job->workspace, &job->lease, a_bytes + parts_bytes))
        return false;

    job->a.data = a_bytes > 0 ? job->lease.data : NULL;
    job->parts = parts_bytes > 0 ? job->lease.data + a_bytes : NULL;
    job->phase = a_bytes > 0 ? TASK_PACK_A : multiplying_phase(job);
    job->prepared = 0;
    return true;
}

static void end_phase(struct job *job)
{
    if (task_writes_c(job->phase)) {
        workspace_release(&job->lease);
        job->has_phase = false;
        return;
    }
    job->phase = job->phase == TASK_PACK_A ? multiplying_phase(job) : TASK_REDUCE;
    job->prepared = 0;
}

static struct task_range take(struct job *job, int64_t most)
{
    bool is_evicted = job->lease.bytes > 0 && !job->lease.data;
    if (!job->has_phase || is_evicted)
        job->has_phase = job->next < job->end && begin_first_phase(job);
    if (!job->has_phase)
        return (struct task_range){.job = job};

    int64_t *next = next_in_phase(job);
    struct task_range range = {job, job->phase, *next, smaller(most, phase_end(job) - *next)};
    *next += range.count;
    job->running += range.count;
    job->lease.is_pinned = job->running > 0;
    return range;
}

/* All those of the present phase, if they read a weight that is split among homes; or else none. */
static struct span split_tasks(const struct job *job, enum task_kind kind)
{
    if (job->weight->parts == 0)
        return (struct span){0};
    if (kind == TASK_WAVE && wave_phase_multiplies(job->routed.phase))
        return (struct span){0, wave_tasks(&job->routed.wave, job->routed.phase, job->cuts)};
    if (kind != TASK_COMPUTE && kind != TASK_COMPUTE_PART)
        return (struct span){0};
    const int64_t first = job->packed_index * c_tasks_per_packed_a(job);
    return (struct span){first, phase_end(job) - first};
}

struct task_range job_take(struct job *job, int64_t most)
{
    const struct task_range range = job->routings ? routed_take(job, most) : take(job, most);
    const struct span tasks = range.count > 0 ? split_tasks(job, range.kind) : (struct span){0};
    if (tasks.count > 0 && range.first == tasks.first)
        for (int home = 0; home < job->weight->parts; home++)
            atomic_store_explicit(&job->picked[home], 0, memory_order_relaxed);
    return range;
}

/* Blocks are numbered column by column, so each home's are consecutive. There are as many tasks as
 * placeholders, so some home has one. */
struct task job_pick_near(struct job *job, struct task placeholder, int home)
{
    const struct span tasks = split_tasks(job, placeholder.kind);
    const int parts = job->weight->parts;
    for (; tasks.count > 0; home++) {
        home %= parts;
        const int64_t first = share_start(home, parts, tasks.count / job->cuts) * job->cuts;
        const int64_t end = share_start(home + 1, parts, tasks.count / job->cuts) * job->cuts;
        const int64_t rank = atomic_fetch_add_explicit(&job->picked[home], 1, memory_order_relaxed);
        if (rank >= end - first)
            continue;
        placeholder.index = job->routings ? wave_task_at_home(&job->routed.wave, job->routed.phase,
                                                              home, rank, job->cuts)
                                          : tasks.first + first + rank;
        break;
    }
    return placeholder;
}

void job_settle(struct task_range range, int64_t ran)
{
    struct job *job = range.job;
    if (job->routings) {
        routed_settle(range, ran);
        return;
    }
    int64_t *next = next_in_phase(job);
    assert(range.count > 0 && range.count <= job->running && range.kind == job->phase);
    assert(ran == range.count || *next == range.first + range.count);
    *next -= range.count - ran;
    job->running -= range.count;
    job->lease.is_pinned = job->running > 0;
    if (job->running == 0 && *next == phase_end(job))
        end_phase(job);
}

/* ---- Costs ---- */

static int64_t compute_ns(const struct job *job)
{
    if (job->routings)
        return (int64_t)(routed_block_cycles(job) / CYCLES_PER_NS) / job->cuts;
    if (job->cuts == 1)
        return job->block_ns;
    const int64_t panels = plan_nc(&job->choice.plan);
    return job->block_ns * divide_up(panels, job->cuts) / panels;
}

int64_t job_compute_ns(const struct job *job)
{
    return job->next == job->end ? 0 : compute_ns(job);
}

int64_t job_work_ns(const struct job *job)
{
    const struct plan *plan = &job->choice.plan;
    if (job->routings)
        return (int64_t)(routed_cycles(job) / CYCLES_PER_NS);
    return job->end == 0 ? 0 : compute_ns(job) * plan_blocks(plan) * plan->k_parts;
}

int64_t job_arithmetic_ns(const struct job *job)
{
    const struct plan *plan = &job->choice.plan;
    if (job->routings)
        return (int64_t)(routed_arithmetic_cycles(job) / CYCLES_PER_NS);
    if (job->end == 0)
        return 0;
    return (int64_t)((double)planner_arithmetic_cycles(plan->kernel, job->weight, plan->m) /
                     CYCLES_PER_NS);
}

bool job_is_flat(const struct job *job)
{
    return !job->routings && job->choice.plan.m_blocks == 1 && job->choice.plan.k_parts == 1;
}

void job_divide(struct job *job, int64_t wanted, int64_t unit, bool only_more)
{
    struct plan *plan = &job->choice.plan;
    const int64_t calls = divide_up(plan->panels, plan->kernel->call_panels);
    const int64_t fewest = only_more ? plan->n_blocks : divide_up(plan->panels, MAX_NC);
    const int64_t blocks = round_up(larger(round_down(smaller(wanted, calls), unit), fewest), unit);
    plan->n_blocks = smaller(blocks, plan->panels);
    count_blocks(job);
}

int64_t task_ns(struct task task)
{
    if (task.kind == TASK_PACK_A)
        return (int64_t)(packed_a_task_cycles(&task.job->a) / CYCLES_PER_NS);
    if (task.kind == TASK_REDUCE)
        return (int64_t)(planner_reduce_cycles(&task.job->choice.plan) / CYCLES_PER_NS);
    return compute_ns(task.job);
}

static void double_picks(struct job *job)
{
    for (int home = 0; home < job->weight->parts; home++)
        job->picked[home] += job->picked[home];
}

/* Doubling keeps every boundary between tasks, so it can be done at any point of the job. */
void job_shorten_tasks(struct job *job, int64_t ns)
{
    const struct plan *plan = &job->choice.plan;
    assert(job->running == 0);
    if (job->routings) {
        while (job->has_phase && job_compute_ns(job) > ns && job->cuts < MAX_NC) {
            routed_cut(job);
            double_picks(job);
        }
        return;
    }
    while (job_compute_ns(job) > ns && plan->k_parts == 1 && job->cuts < plan_nc(plan)) {
        job->cuts *= 2;
        job->next *= 2;
        job->end *= 2;
        double_picks(job);
    }
}

/* ---- Running ---- */

/* For the index-th task that writes C. It may have no panels. */
static struct block_work work_for(const struct job *job, int64_t index, int thread)
{
    return (struct block_work){
        .a = &job->a,
        .block = plan_cut_block(&job->choice.plan, index, job->cuts),
        .thread = thread,
        .accumulators = workspace_accumulators(job->workspace, thread),
        .scratch = workspace_scratch(job->workspace, thread),
    };
}

static char *parts_of(const struct job *job, int64_t block)
{
    return job->parts + block * job->choice.plan.k_parts * plan_part_bytes(&job->choice.plan);
}

void task_run(struct task task, int thread)
{
    const struct job *job = task.job;
    const int64_t k_parts = job->choice.plan.k_parts;
    struct block_work work;
    switch (task.kind) {
    case TASK_PACK_A:
        packed_a_fill(&job->a, task.index);
        break;
    case TASK_COMPUTE:
        work = work_for(job, task.index, thread);
        if (work.block.panels.count > 0)
            block_compute(&work);
        break;
    case TASK_COMPUTE_PART:
        work = work_for(job, task.index / k_parts, thread);
        block_compute_part(&work, task.index % k_parts, parts_of(job, task.index / k_parts));
        break;
    case TASK_REDUCE:
        work = work_for(job, task.index, thread);
        block_reduce(&work, parts_of(job, task.index));
        break;
    case TASK_WAVE:
        wave_run(&job->routed.wave, job->routed.phase, task.index, job->cuts, job->workspace,
                 thread);
        break;
    }
}
