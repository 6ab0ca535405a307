/* The suite "simulated": the scheduler on servers that are not at hand. All its figures are of
 * virtual time, but for the real time that scheduling takes. */
#include "bench/bench.h"
#include "bench/simulator/simulator.h"

#include <math.h>
#include <stdio.h>

enum {
    CORES = 64,
    LLAMA_BLOCKS = 32,
    ROUTE_LENGTH = 32,
    SETTLING_CYCLES = 100,
    SMALL_WIDTH = 576
};

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* ---- One client ---- */

/* Llama 3.1 8B, with a call for each product; and with Q, K and V in one, and gate and up. */
static const struct layer llama_calls[] = {
    {4096, {4096}},  {4096, {1024}},  {4096, {1024}},  {4096, {4096}},
    {4096, {14336}}, {4096, {14336}}, {14336, {4096}},
};
static const struct layer llama_lists[] = {
    {4096, {4096, 1024, 1024}}, {4096, {4096}}, {4096, {14336, 14336}}, {14336, {4096}}};

/* Returns the GB/s of weights that it gets through while it waits. */
static double decode(const struct layer *layers, int count, int nodes, int64_t work_ns)
{
    struct simulator *simulator = simulator_create(machine_server(CORES * nodes, nodes), 1);
    const struct client *client = simulator_add(
        simulator, (struct client){.route = simulator_route(simulator, AMXGEMM_Q4_K, layers, count,
                                                            (int64_t)count * LLAMA_BLOCKS),
                                   .least_work_ns = work_ns,
                                   .most_work_ns = work_ns});
    simulator_run(simulator, 60 * MS);
    simulator_run(simulator, 40 * MS);
    const double rate = (double)client->bytes / (double)client->waited_ns;
    simulator_destroy(simulator);
    return rate;
}

static json_t *report_decoding(void)
{
    const double node_rate = machine_server(CORES, 1).node_rate;
    printf("\nsimulated: one client decodes Llama 3.1 8B in Q4_K, on nodes of %d cores and %.0f "
           "GB/s\n%-9s %12s %20s %22s\n",
           CORES, node_rate, "calls", "own work, us", "share of bandwidth", "two nodes, over one");
    json_t *rows = json_array();
    for (int i = 0; i < 4; i++) {
        const bool has_lists = i / 2;
        const struct layer *layers = has_lists ? llama_lists : llama_calls;
        const int count = has_lists ? COUNT(llama_lists) : COUNT(llama_calls);
        const int64_t work_ns = i % 2 * 20 * US;
        const double one = decode(layers, count, 1, work_ns);
        const double two = decode(layers, count, 2, work_ns);
        printf("%-9s %12ld %19.0f%% %21.2fx\n", has_lists ? "lists" : "products", work_ns / US,
               100 * one / node_rate, two / one);
        json_array_append_new(rows, json_pack("{s:b, s:i, s:f, s:f}", "lists", has_lists, "work_us",
                                              (int)(work_ns / US), "share_of_bandwidth",
                                              one / node_rate, "two_nodes_over_one", two / one));
    }
    return rows;
}

/* ---- Convoys ---- */

struct crowd {
    int clients;
    int64_t work_ns, pass_ns; /* the first varies by half, either way */
};

enum arrangement {
    MEASURED, /* the daemon's own choice, from random places on the route */
    ONE_CONVOY,
    TWO_CONVOYS,
    NO_MERGING,
    ARRANGEMENTS
};

/* The fixed arrangements start as they are meant to go on. */
static double run_crowd(struct crowd crowd, enum arrangement arrangement, int64_t cycles)
{
    const struct machine_spec spec = machine_server(CORES, 1);
    const int64_t k = crowd.pass_ns < 50 * US ? 2048 : 8192;
    const double channel_bytes = (double)number_row_bytes(AMXGEMM_Q4_K, k);
    const struct layer layer = {
        k, {round_up(llround((double)crowd.pass_ns * spec.node_rate / channel_bytes), NR)}};
    struct simulator *simulator = simulator_create(spec, 1);
    struct convoys *convoys = &simulator_policy(simulator)->convoys;
    convoys->fixed_count = arrangement == NO_MERGING ? crowd.clients : (int)arrangement;
    struct client client = {.least_work_ns = crowd.work_ns / 2,
                            .most_work_ns = crowd.work_ns * 3 / 2};
    for (int i = 0; i < crowd.clients; i++) {
        if (i == 0 || arrangement == NO_MERGING)
            client.route = simulator_route(simulator, AMXGEMM_Q4_K, &layer, 1, ROUTE_LENGTH);
        client.position = arrangement == MEASURED
                              ? simulator_random(simulator, 0, ROUTE_LENGTH - 1)
                              : (arrangement == TWO_CONVOYS) * (i % 2) * ROUTE_LENGTH / 2;
        simulator_add(simulator, client);
    }

    /* It settles, and is then timed, for so many calls of each client. */
    const int64_t tick_ns = crowd.pass_ns + crowd.work_ns;
    const int64_t ops = arrangement == NO_MERGING ? 40 * cycles : cycles * crowd.clients;
    for (int64_t done = 0;
         done < ops + (arrangement == NO_MERGING ? crowd.clients : SETTLING_CYCLES * crowd.clients);
         done += simulator->ops)
        simulator_run(simulator, tick_ns);
    do
        simulator_run(simulator, tick_ns / 4);
    while (simulator->ops == 0);
    int64_t done = 0;
    const int64_t began_ns = simulator->now_ns;
    for (; done < ops; done += simulator->ops)
        simulator_run(simulator, tick_ns / 4);
    const double rate = (double)done * 1e9 / (double)(simulator->now_ns - began_ns);
    simulator_destroy(simulator);
    return rate;
}

static json_t *report_crowd(struct crowd crowd, int64_t cycles)
{
    double rates[ARRANGEMENTS];
    printf("%7d %8ld %8ld |", crowd.clients, crowd.work_ns / US, crowd.pass_ns / US);
    for (enum arrangement arrangement = 0; arrangement < ARRANGEMENTS; arrangement++)
        printf(" %9.0f", rates[arrangement] = run_crowd(crowd, arrangement, cycles));
    const double ratio =
        rates[MEASURED] / fmax(fmax(rates[ONE_CONVOY], rates[TWO_CONVOYS]), rates[NO_MERGING]);
    printf(" | %5.2fx\n", ratio);
    return json_pack("{s:i, s:i, s:i, s:f, s:f, s:f, s:f, s:f}", "clients", crowd.clients,
                     "work_us", (int)(crowd.work_ns / US), "pass_us", (int)(crowd.pass_ns / US),
                     "calls_per_second", rates[MEASURED], "one_convoy", rates[ONE_CONVOY],
                     "two_convoys", rates[TWO_CONVOYS], "no_merging", rates[NO_MERGING],
                     "over_the_best", ratio);
}

static json_t *report_convoys(const struct bench *bench)
{
    static const int clients[] = {8, 64, 256};
    static const int64_t works_us[] = {20, 100, 500};
    static const int64_t passes_us[] = {10, 35, 170, 2000};
    printf("\nsimulated: calls/s of a crowd on %d cores, against fixed arrangements\n"
           "%7s %8s %8s | %9s %9s %9s %9s | %s\n",
           CORES, "clients", "work, us", "pass, us", "ours", "1 convoy", "2 convoys", "unmerged",
           "over the best");
    json_t *rows = json_array();
    for (int i = 0; i < COUNT(clients) * COUNT(works_us) * COUNT(passes_us); i++) {
        const struct crowd crowd = {clients[i / COUNT(passes_us) / COUNT(works_us)],
                                    works_us[i / COUNT(passes_us) % COUNT(works_us)] * US,
                                    passes_us[i % COUNT(passes_us)] * US};
        if (!bench->quick || i % 13 == 1)
            json_array_append_new(rows, report_crowd(crowd, crowd.pass_ns < MS ? 50 : 12));
    }
    return rows;
}

/* ---- Small ops ---- */

static json_t *report_small_ops(const struct bench *bench)
{
    printf("\nsimulated: clients of 1x%dx%d in s4 on %d cores, each with weights of its own\n"
           "%7s %10s %31s\n",
           SMALL_WIDTH, SMALL_WIDTH, CORES, "clients", "calls/s", "real ns of scheduling for each");
    json_t *rows = json_array();
    for (int clients = 16; clients <= SIMULATOR_MAX_CLIENTS; clients *= 4) {
        struct simulator *simulator = simulator_create(machine_server(CORES, 1), 1);
        const struct layer layer = {SMALL_WIDTH, {SMALL_WIDTH}};
        for (int i = 0; i < clients; i++)
            simulator_add(simulator, (struct client){.route = simulator_route(simulator, AMXGEMM_S4,
                                                                              &layer, 1, 2),
                                                     .most_work_ns = 10 * US});
        simulator->is_timed = true;
        simulator_run(simulator, 10 * MS);
        simulator_run(simulator, bench_duration(bench, 100 * MS));
        const double each_ns = (double)simulator->scheduling_ns / (double)simulator->ops;
        printf("%7d %10.0f %31.0f\n", clients, simulator_rate(simulator), each_ns);
        json_array_append_new(rows,
                              json_pack("{s:i, s:f, s:f}", "clients", clients, "calls_per_second",
                                        simulator_rate(simulator), "real_scheduling_ns", each_ns));
        simulator_destroy(simulator);
    }
    return rows;
}

void bench_simulated(const struct bench *bench)
{
    json_t *results = json_object();
    json_object_set_new(results, "decoding", report_decoding());
    json_object_set_new(results, "small_ops", report_small_ops(bench));
    json_object_set_new(results, "convoys", report_convoys(bench));
    json_object_set_new(bench->results, "simulated", results);
}
