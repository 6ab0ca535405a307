/* Takes a job on a stack through its waves and their phases. Its `next` and `end` count rows.
 *
 * A wave is too long to run without a pause, so it can be evicted with nothing yet in C. The next
 * one is then half the size, until the rivals fit side by side. If even one row is evicted, it runs
 * again without a pause. So the job ends, however scarce the workspace is. */
#include "daemon/gemm/experts/routed.h"

#include "daemon/gemm/experts/product.h"

#include <assert.h>

/* For a job that has had no room to plan in: more than anyone should count on waiting for. */
#define UNKNOWN_CYCLES 1e7

/* Returns false if there is no room, or if no row is left. */
static bool begin_wave(struct job *job)
{
    struct routed_state *state = &job->routed;
    struct wave *wave = &state->wave;
    for (; job->next < job->end; job->next = span_end(wave->job_rows)) {
        wave_choose(wave,
                    (struct span){job->next, smaller(job->end - job->next, state->most_rows)});
        if (!workspace_lease(job->workspace, &job->lease, wave->bytes))
            return false;
        wave_lay_out(wave, job->lease.data);
        state->phase = WAVE_GATHER;
        job->prepared = 0;
        if (wave->row_count > 0)
            return true;
        workspace_release(&job->lease);
    }
    return false;
}

void routed_start(struct job *job, struct workspace *workspace, const struct toolkit *toolkit)
{
    struct routed_state *state = &job->routed;
    job->workspace = workspace;
    job->cuts = 1;
    for (size_t i = 0; i < job->group_count; i++)
        job->end += job->groups[i].rows;
    state->most_rows = job->end;
    state->wave = (struct wave){job->groups, job->routings, .group_count = job->group_count};
    wave_init(&state->wave, job->weight, toolkit);
    job->has_phase = begin_wave(job);
}

static int64_t phase_end(const struct job *job)
{
    return wave_tasks(&job->routed.wave, job->routed.phase, job->cuts);
}

struct task_range routed_take(struct job *job, int64_t most)
{
    struct routed_state *state = &job->routed;
    const bool is_evicted = job->has_phase && !job->lease.data;
    if (is_evicted) {
        state->is_hurried = state->wave.row_count == 1;
        state->most_rows = larger(state->wave.row_count / 2, 1);
    }
    if (!job->has_phase || is_evicted)
        job->has_phase = begin_wave(job);
    if (!job->has_phase)
        return (struct task_range){.job = job};

    struct task_range range = {job, TASK_WAVE, job->prepared,
                               smaller(most, phase_end(job) - job->prepared)};
    job->prepared += range.count;
    job->running += range.count;
    job->lease.is_pinned = job->running > 0;
    return range;
}

static void end_wave(struct job *job)
{
    struct routed_state *state = &job->routed;
    workspace_release(&job->lease);
    job->has_phase = state->is_hurried = false;
    job->next = span_end(state->wave.job_rows);
    state->most_rows = smaller(state->most_rows + state->most_rows / 4 + 1, job->end);
}

void routed_settle(struct task_range range, int64_t ran)
{
    struct job *job = range.job;
    struct routed_state *state = &job->routed;
    assert(range.count > 0 && range.count <= job->running);
    assert(ran == range.count || job->prepared == range.first + range.count);
    job->prepared -= range.count - ran;
    job->running -= range.count;
    job->lease.is_pinned = job->running > 0;
    if (job->running > 0)
        return;

    if (job->prepared < phase_end(job)) {
        if (state->phase == WAVE_SUM) /* with beta, a row must not be summed again */
            job->next = wave_summed_end(&state->wave, job->prepared);
    } else if (state->phase == wave_last_phase(&state->wave)) {
        end_wave(job);
    } else {
        state->phase++;
        job->prepared = 0;
    }
}

double routed_block_cycles(const struct job *job)
{
    return job->routed.wave.longest_cycles > 0 ? job->routed.wave.longest_cycles : UNKNOWN_CYCLES;
}

double routed_cycles(const struct job *job)
{
    const struct wave *wave = &job->routed.wave;
    if (!job->has_phase)
        return job->next == job->end ? 0 : UNKNOWN_CYCLES * wave->threads;
    double cycles = 0;
    for (int64_t i = 0; i < wave->first.count; i++)
        cycles += wave->first.items[i].cycles;
    for (int64_t i = 0; i < wave->second.count; i++)
        cycles += wave->second.items[i].cycles;
    return cycles;
}

double routed_arithmetic_cycles(const struct job *job)
{
    const struct wave *wave = &job->routed.wave;
    double cycles = 0;
    for (const struct projection *p = wave->projections; p < wave->projections + PROJECTIONS; p++)
        if (p->stack && wave->visit_count > 0)
            cycles += (double)planner_arithmetic_cycles(p->kernel, p->stack, wave->visit_count);
    return cycles;
}

void routed_cut(struct job *job)
{
    job->cuts *= 2;
    if (wave_phase_multiplies(job->routed.phase))
        job->prepared *= 2;
}
