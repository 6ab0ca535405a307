/* Answers requests and runs trials, with the same code for the daemon and for every peer. */
#include "bench/harness/worker.h"

#include "daemon/platform/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SHORTEST_PAUSE_NS (20 * MICROSECOND_NS)
#define LONGEST_PAUSE_NS (100 * MICROSECOND_NS)
#define LONGEST_STEP_NS (2 * MICROSECOND_NS) /* between two readings of the clock, on the CPU */

struct worker_state {
    const struct worker *worker;
    struct model model;
    const void *c;
    int weight; /* of the latest call */
};

static void multiply(void *context)
{
    const struct worker_state *state = context;
    state->worker->multiply(state->worker->context, state->weight);
}

/* Time off the CPU shows as a jump of the clock, and does not count. The thread's CPU clock would
 * tell the same, but through system calls, at which the scheduler may step in. */
static void work_for(int64_t duration_ns)
{
    for (int64_t before = clock_now_ns(); duration_ns > 0;) {
        int64_t now = clock_now_ns();
        duration_ns -= smaller(now - before, LONGEST_STEP_NS);
        before = now;
    }
}

static struct histogram decode(struct worker_state *state, const struct trial *trial)
{
    const int64_t least_ns = trial->pauses ? SHORTEST_PAUSE_NS : trial->least_work_ns;
    const int64_t most_ns = trial->pauses ? LONGEST_PAUSE_NS : trial->most_work_ns;
    srandom(trial->seed);
    state->weight = (int)(random() % state->model.weights);
    struct histogram histogram = histogram_start_at(trial->start_ns);
    while (histogram.end_ns < trial->start_ns + trial->duration_ns) {
        if (most_ns > 0)
            work_for(least_ns + random() % (most_ns - least_ns + 1));
        state->weight = (state->weight + 1) % state->model.weights;
        histogram_call(&histogram, multiply, state);
    }
    return histogram;
}

static bool prepare(struct worker_state *state, const struct model *model, char *implementation)
{
    state->model = *model;
    state->weight = 0;
    state->c = state->worker->prepare(state->worker->context, model, implementation);
    return state->c != NULL;
}

static bool check(const struct worker_state *state)
{
    struct workload step = model_step(&state->model, state->weight);
    return workload_check(&step, state->c);
}

void worker_serve(const struct worker *worker)
{
    struct worker_state state = {.worker = worker, .model = model_of((struct workload){0}, 1)};
    for (struct worker_request request; read(STDIN_FILENO, &request, sizeof request) > 0;) {
        struct worker_reply reply = {0};
        if (request.kind == WORKER_DESCRIBE)
            snprintf(reply.text, sizeof reply.text, "%s", worker->name);
        else if (request.kind == WORKER_PREPARE)
            reply.ok = prepare(&state, &request.model, reply.text);
        else if (request.kind == WORKER_TIME)
            reply.seconds = workload_time(multiply, &state);
        else if (request.kind == WORKER_DECODE)
            reply.histogram = decode(&state, &request.trial);
        else
            reply.ok = check(&state);
        if (write(STDIN_FILENO, &reply, sizeof reply) < 0)
            break;
    }
}
