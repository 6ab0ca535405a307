/* Plays the parts of the clients, the dispatcher and the engine. */
#include "tests/unit/simulation.h"

#include <string.h>

enum {
    BLOCK_ROWS = 256, /* a pass of more has more blocks, and not longer ones */
    MAX_WEIGHTS = 4096,
    MAX_PASSES = SIMULATION_MAX_CLIENTS + 1
};

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define EACH_CLIENT(name, simulation)                                                              \
    for (struct client *name = (simulation)->clients;                                              \
         name < (simulation)->clients + (simulation)->count; name++)
// NOLINTEND(bugprone-macro-parentheses)

/* Indexed by serial. Past those that clients share, each call has one of its own, with serial 0. */
static struct content contents[MAX_WEIGHTS + SIMULATION_MAX_CLIENTS * SIMULATION_MAX_DEPTH];

static struct timed_pass {
    struct pass pass;
    int64_t whole_ns, left_ns; /* it is free if none is left */
    int64_t block_ns, least_task_ns;
} passes[MAX_PASSES];

static int64_t next_call_ns; /* none starts before this */

struct simulation *simulation_start(uint32_t seed)
{
    static struct simulation simulation;
    schedule_clear(&simulation.schedule);
    memset(&simulation, 0, sizeof simulation);
    simulation.random = random_seeded(seed);
    simulation.now_ns = 1000 * MS;
    simulation.max_tasks = INT64_MAX;
    schedule_init(&simulation.schedule);
    for (int user = 0; user < SIMULATION_USERS; user++)
        simulation.accounts[user] = (struct account){.uid = user, .share = 1};
    for (int i = 0; i < MAX_PASSES; i++)
        passes[i].left_ns = 0;
    return &simulation;
}

static void connect_client(struct simulation *simulation, struct client *client)
{
    client->queue = (struct submission_queue){
        .account = client->user == SIMULATION_NO_USER ? NULL : &simulation->accounts[client->user]};
}

struct client *simulation_add(struct simulation *simulation, struct client client)
{
    struct client *added = &simulation->clients[simulation->count++];
    *added = client;
    connect_client(simulation, added);
    for (int i = 0; i < SIMULATION_MAX_DEPTH; i++)
        added->calls[i].start_ns = i < larger(client.depth, 1) ? simulation->now_ns : NEVER;
    return added;
}

void simulation_disconnect(struct simulation *simulation, struct client *client)
{
    struct schedule *schedule = &simulation->schedule;
    struct submission close_submission = {.kind = SUBMISSION_CLOSE, .queue = &client->queue};
    for (int i = 0; i < SIMULATION_MAX_DEPTH; i++)
        client->calls[i].submission.cancelled = true;
    schedule_sweep(schedule, &client->queue, simulation->now_ns);
    schedule_add(schedule, &close_submission, simulation->now_ns);
    TAILQ_INIT(&schedule->finished);
    connect_client(simulation, client);
}

static struct client *client_of(const struct submission *submission)
{
    return (struct client *)((char *)submission->queue - offsetof(struct client, queue));
}

static void submit(struct simulation *simulation, struct client *client, struct call *call)
{
    int64_t own = (client - simulation->clients) * SIMULATION_MAX_DEPTH + (call - client->calls);
    uint64_t serial =
        client->weights ? client->first_weight + client->position % client->weights : 0;
    struct content *content = &contents[serial ? serial : (uint64_t)(MAX_WEIGHTS + own)];
    content->serial = serial;
    content->packed.n = content->packed.k = 1024;
    client->position +=
        client->wanders ? random_between(&simulation->random, 0, client->weights) : 1;

    client->queue.priority = client->priority;
    call->op =
        (struct admitted_op){{content}, &content->packed, .rows.rows = larger(client->rows, 1)};
    call->submission =
        (struct submission){.batch = {&call->op, .count = 1}, .queue = &client->queue};
    call->is_pending = true;
    schedule_add(&simulation->schedule, &call->submission, simulation->now_ns);
}

static void hear_requests(struct simulation *simulation)
{
    if (simulation->now_ns < next_call_ns)
        return;
    next_call_ns = NEVER;
    EACH_CLIENT (client, simulation) {
        for (struct call *call = client->calls; call < client->calls + larger(client->depth, 1);
             call++) {
            if (!call->is_pending && call->start_ns <= simulation->now_ns)
                submit(simulation, client, call);
            else if (!call->is_pending)
                next_call_ns = smaller(next_call_ns, call->start_ns);
        }
    }
}

static void reply(struct simulation *simulation, struct call *call)
{
    struct client *client = client_of(&call->submission);
    simulation->now_ns += simulation->reply_ns;
    client->longest_wait_ns =
        larger(client->longest_wait_ns, simulation->now_ns - call->start_ns - client->op_ns);
    call->is_pending = false;
    call->start_ns =
        simulation->now_ns +
        random_between(&simulation->random, client->least_pause_ns, client->most_pause_ns);
    next_call_ns = smaller(next_call_ns, call->start_ns);
    client->ops++;
    simulation->ops++;
}

static void send_replies(struct simulation *simulation)
{
    struct schedule *schedule = &simulation->schedule;
    for (struct submission *submission; (submission = TAILQ_FIRST(&schedule->finished));) {
        TAILQ_REMOVE(&schedule->finished, submission, link);
        reply(simulation, (struct call *)submission);
    }
}

static void start_pass(struct simulation *simulation, struct submission *lead)
{
    struct timed_pass *timed = passes;
    while (timed->left_ns > 0)
        timed++;
    pass_gather(&timed->pass, lead, &simulation->schedule.policy);
    int64_t rows = 0;
    for (size_t i = 0; i < timed->pass.op_count; i++)
        rows += timed->pass.groups[i].rows;
    const struct client *client = client_of(lead);
    int64_t free_rows = simulation->free_rows ? simulation->free_rows : larger(rows, 1);
    timed->whole_ns = timed->left_ns = client->op_ns * larger(rows, free_rows) / free_rows;
    int64_t block_rows = larger(smaller(rows, BLOCK_ROWS), free_rows);
    timed->block_ns = client->block_ns * block_rows / free_rows;
    timed->least_task_ns = client->op_ns * block_rows / free_rows / simulation->max_tasks;
}

static int64_t longest_task_ns(const struct timed_pass *timed, int64_t asked_ns)
{
    if (timed->block_ns == 0)
        return timed->whole_ns;
    return asked_ns ? smaller(timed->block_ns, larger(asked_ns, timed->least_task_ns))
                    : timed->block_ns;
}

static void run(struct simulation *simulation, struct submission *lead)
{
    struct schedule *schedule = &simulation->schedule;
    if (!lead->pass)
        start_pass(simulation, lead);
    struct timed_pass *timed = (struct timed_pass *)lead->pass;
    int64_t each_ns = longest_task_ns(timed, pause_task_ns(&lead->queue->flow));
    int64_t began_ns = simulation->now_ns;
    schedule_begin_run(schedule, lead);
    simulation->now_ns += simulation->next_off_cpu_ns;
    simulation->off_cpu_ns += simulation->next_off_cpu_ns;
    do {
        int64_t ns = smaller(each_ns, timed->left_ns);
        timed->left_ns -= ns;
        simulation->now_ns += ns;
        hear_requests(simulation);
    } while (timed->left_ns > 0 && !policy_should_pause(&schedule->policy, simulation->now_ns));

    for (size_t i = 0; i < timed->pass.submission_count; i++)
        client_of(timed->pass.submissions[i])->served_ns += simulation->now_ns - began_ns;
    simulation->next_off_cpu_ns =
        timed->left_ns == 0 ? simulation->wake_ns * (int64_t)(timed->pass.submission_count - 1) : 0;
    simulation->passes += timed->left_ns == 0;
    schedule_end_run(schedule, lead, timed->left_ns == 0, simulation->now_ns);
}

void simulation_run(struct simulation *simulation, int64_t ns)
{
    simulation->ops = simulation->passes = simulation->lingered_ns = next_call_ns = 0;
    EACH_CLIENT (client, simulation)
        client->ops = client->served_ns = client->longest_wait_ns = 0;

    for (int64_t end = simulation->now_ns + ns; simulation->now_ns < end;) {
        hear_requests(simulation);
        struct policy *policy = &simulation->schedule.policy;
        if (policy_needs_cpu_time(policy))
            policy_note_cpu_time(policy, simulation->now_ns - simulation->off_cpu_ns,
                                 simulation->now_ns);
        bool linger;
        struct submission *lead = schedule_next(&simulation->schedule, simulation->now_ns, &linger);
        if (lead) {
            run(simulation, lead);
        } else {
            simulation->now_ns += SIMULATION_TICK_NS;
            simulation->lingered_ns += linger ? SIMULATION_TICK_NS : 0;
        }
        send_replies(simulation);
    }
}
