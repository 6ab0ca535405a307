/* Makes up routes, and the requests of the clients that follow them. */
#include "bench/simulator/clients.h"

#include "bench/harness/die.h"

enum {
    GROUP_SIZE = 64 /* of s4 weights */
};

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

int64_t simulator_random(struct simulator *simulator, int64_t least, int64_t most)
{
    simulator->random = simulator->random * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)(simulator->random >> 16) % (most - least + 1);
}

const struct route *simulator_route(struct simulator *simulator, amxgemm_dtype dtype,
                                    const struct layer *layers, int layer_count, int64_t length)
{
    struct route *route = allocate(1, sizeof *route);
    *route = (struct route){length, allocate(length, sizeof *route->weights), simulator->routes};
    simulator->routes = route;
    const struct scaling scaling = {dtype == AMXGEMM_S4 ? GROUP_SIZE : 0,
                                    dtype == AMXGEMM_S4 ? SCALING_HAS_SCALES : 0};
    for (int64_t i = 0; i < length; i++) {
        const struct layer *layer = &layers[i % layer_count];
        for (int j = 0; j < LAYER_MAX_WEIGHTS && layer->n[j] > 0; j++) {
            struct content *content = &route->weights[i][j];
            content->serial = ++simulator->weights;
            content->packed =
                packed_weight_layout(format_find(dtype), layer->n[j], layer->k, scaling);
            machine_add_weight(&simulator->hardware, &content->packed);
        }
    }
    return route;
}

static int number_of(const struct simulator *simulator, const struct call *call)
{
    const struct client *client = client_of(call);
    return (int)((client - simulator->clients) * SIMULATOR_MAX_DEPTH + (call - client->calls));
}

static int64_t send_next(struct simulator *simulator, struct call *call, int64_t now_ns)
{
    const struct client *client = client_of(call);
    if (client->is_stalled) {
        call->sent_ns = NEVER;
        return now_ns;
    }
    call->sent_ns = now_ns + simulator->hardware.spec.call_ns +
                    simulator_random(simulator, client->least_work_ns, client->most_work_ns);
    agenda_set(&simulator->requests, number_of(simulator, call), call->sent_ns);
    return call->sent_ns;
}

void simulator_resume(struct simulator *simulator, struct client *client)
{
    client->is_stalled = false;
    for (struct call *call = client->calls; call < client->calls + client->depth; call++)
        if (call->sent_ns == NEVER)
            send_next(simulator, call, simulator->now_ns);
}

static void connect_client(struct simulator *simulator, struct client *client)
{
    client->queue = (struct submission_queue){
        .account = client->user == SIMULATOR_NO_USER ? NULL : &simulator->accounts[client->user]};
}

struct client *simulator_add(struct simulator *simulator, struct client client)
{
    struct client *added = &simulator->clients[simulator->client_count++];
    *added = client;
    added->depth = (int)larger(client.depth, 1);
    added->calls = allocate(added->depth, sizeof *added->calls);
    connect_client(simulator, added);
    for (struct call *call = added->calls; call < added->calls + added->depth; call++) {
        call->submission.queue = &added->queue;
        send_next(simulator, call, simulator->now_ns);
    }
    return added;
}

static size_t list_ops(struct simulator *simulator, struct client *client, struct admitted_op *ops)
{
    const struct route *route = client->route;
    struct content *weights = route->weights[client->position % route->length];
    client->position += client->wanders ? simulator_random(simulator, 0, route->length) : 1;
    size_t count = 0;
    for (; count < LAYER_MAX_WEIGHTS && weights[count].serial; count++) {
        const struct packed_weight *weight = &weights[count].packed;
        const amxgemm_dtype a_dtype =
            weight->format->dtype == AMXGEMM_BF16 ? AMXGEMM_BF16 : AMXGEMM_F32;
        ops[count] = (struct admitted_op){
            {&weights[count]},
            weight,
            method_find(weight, a_dtype),
            .rows = {.rows = larger(client->rows, 1),
                     .a_stride_bytes = number_row_bytes(a_dtype, weight->k),
                     .a_dtype = a_dtype},
        };
    }
    return count;
}

void clients_admit(struct simulator *simulator)
{
    const int number = agenda_first(&simulator->requests).who;
    struct client *client = &simulator->clients[number / SIMULATOR_MAX_DEPTH];
    struct call *call = &client->calls[number % SIMULATOR_MAX_DEPTH];
    agenda_set(&simulator->requests, number, NEVER);
    client->queue.priority = client->priority;
    call->submission = (struct submission){
        .kind = client->route ? SUBMISSION_OPS : SUBMISSION_FUNCTION,
        .batch = {call->ops, .count = client->route ? list_ops(simulator, client, call->ops) : 0},
        .queue = &client->queue,
    };
    call->is_pending = true;
    queues_add(&simulator->team.schedule.queues, &call->submission);
}

int64_t clients_continue(struct simulator *simulator, struct call *call, int64_t now_ns)
{
    struct client *client = client_of(call);
    for (size_t i = 0; i < call->submission.batch.count; i++)
        client->bytes += packed_weight_panels(call->ops[i].weight).bytes;
    client->waited_ns += now_ns - call->sent_ns;
    client->longest_wait_ns = larger(client->longest_wait_ns, now_ns - call->sent_ns);
    client->ops++;
    simulator->ops++;
    call->is_pending = false;
    return send_next(simulator, call, now_ns);
}

void simulator_cancel(struct simulator *simulator, struct call *call)
{
    call->submission.cancelled = true;
    queues_sweep(&simulator->team.schedule.queues, call->submission.queue);
    simulator->team.schedule.alarm_ns = 0;
}

void simulator_reconnect(struct simulator *simulator, struct client *client)
{
    struct queues *queues = &simulator->team.schedule.queues;
    struct submission closing = {.kind = SUBMISSION_CLOSE, .queue = &client->queue};
    if (!TAILQ_EMPTY(&client->queue.submissions))
        die("a client with a call in flight cannot reconnect");
    queues_add(queues, &closing);
    TAILQ_REMOVE(&queues->finished, &closing, link);
    simulator->team.schedule.alarm_ns = 0;
    connect_client(simulator, client);
}

void clients_clear(struct simulator *simulator)
{
    for (int i = 0; i < simulator->client_count; i++)
        free(simulator->clients[i].calls);
    for (struct route *route = simulator->routes, *next; route; route = next) {
        next = route->next;
        free(route->weights);
        free(route);
    }
}
