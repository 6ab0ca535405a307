/* What one user keeps of its rate when another has 64 connections at the highest priority, in place
 * of one plain connection doing the same work. This process is the first user. Its neighbour is a
 * child, and becoming another user takes root.
 *
 * The neighbour drives all of its connections from one thread, or has a thread for each. It has a
 * core to itself, and the daemon and this process have another. So what is measured is how the
 * daemon shares its time, and not how the kernel shares cores among 64 threads and one. */
#include "bench/harness/die.h"
#include "bench/harness/histogram.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NEIGHBOUR_UID = 60001, /* it needs no account */
    MANY = 64,
    HIGHEST_PRIORITY = 100,
    WIDTH = 1024,
    MAX_DEPTH = 16,
    WARM_UP_DIVISOR = 4 /* of a trial */
};

#define TRIAL_NS (200 * MILLISECOND_NS)

enum {
    PLAIN,
    GREEDY,
    CONDITIONS
};

/* What each of the neighbour's connections does. */
static const struct load {
    const char *name;
    int64_t m, width;
    int depth; /* ops in flight; 0 to register weights instead */
    bool shares_weight, has_threads;
} loads[] = {
    {"small ops", 1, WIDTH, 1, false, false},
    {"huge ops", 512, 2048, 1, false, false},
    {"deep queues", 1, WIDTH, MAX_DEPTH, false, false},
    {"same weight", 1, WIDTH, 1, true, false},
    {"threads", 1, WIDTH, 1, false, true},
    {"registering", 1, WIDTH, 0, false, true},
    {0},
};

/* In memory that the two processes share. */
struct progress {
    atomic_int connections; /* that are at work */
    _Atomic int64_t calls;
};

struct neighbour {
    const struct service *daemon;
    const struct id_set *core;
    const struct load *load;
    struct workload workload;
    amxgemm_weight_desc weight;
    amxgemm_options options;
    int connections_per_thread;
    struct progress *progress;
};

/* A connection's ops in flight all write one C, which nobody reads. */
static _Noreturn void multiply_for_ever(const struct neighbour *neighbour, struct service *own)
{
    amxgemm_ticket tickets[MANY * MAX_DEPTH] = {0};
    int in_flight = neighbour->connections_per_thread * neighbour->load->depth;
    for (int64_t call = 0;; call++) {
        struct service *next = &own[call % neighbour->connections_per_thread];
        if (call >= in_flight) {
            MUST(amxgemm_wait(next->client, tickets[call % in_flight], -1));
            neighbour->progress->calls++;
        }
        MUST(amxgemm_submit(next->client, &next->op, 1, &tickets[call % in_flight]));
    }
}

static _Noreturn void register_for_ever(const struct neighbour *neighbour, amxgemm_client *client)
{
    amxgemm_weight_desc unnamed = neighbour->weight;
    unnamed.name = NULL;
    for (amxgemm_weight_id id;; neighbour->progress->calls++) {
        MUST(amxgemm_register(client, &unnamed, &id));
        MUST(amxgemm_unregister(client, id));
    }
}

static void *run_thread(void *context)
{
    const struct neighbour *neighbour = context;
    struct service own[MANY] = {0};
    for (struct service *each = own; each < own + neighbour->connections_per_thread; each++) {
        MUST(amxgemm_connect(neighbour->daemon->socket_path, &neighbour->options, &each->client));
        MUST(amxgemm_register(each->client, &neighbour->weight, &each->op.weight));
        service_share_operands(each, &neighbour->workload);
        neighbour->progress->connections++;
    }
    if (neighbour->load->depth == 0)
        register_for_ever(neighbour, own->client);
    multiply_for_ever(neighbour, own);
}

static pid_t start_neighbour(struct neighbour *neighbour, int connections)
{
    *neighbour->progress = (struct progress){0};
    int threads = neighbour->load->has_threads ? connections : 1;
    neighbour->connections_per_thread = connections / threads;
    pid_t child = process_fork();
    if (child > 0)
        return child;
    process_move_to(neighbour->core);
    /* A change of user clears the signal that would end the child with its parent. */
    if (setuid(NEIGHBOUR_UID) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
        die("cannot become user %d: %m", NEIGHBOUR_UID);
    for (int i = 1; i < threads; i++)
        if (pthread_create(&(pthread_t){0}, NULL, run_thread, neighbour) != 0)
            die("cannot start thread %d of %d", i, threads);
    run_thread(neighbour);
    return 0;
}

struct rates {
    double own[CONDITIONS][BENCH_MAX_PAIRS], neighbours[CONDITIONS][BENCH_MAX_PAIRS];
};

static void run_trial(struct service *own, struct neighbour *neighbour, int64_t trial_ns,
                      int condition, int pair, struct rates *rates)
{
    int connections = condition == GREEDY ? MANY : 1;
    neighbour->options.priority = condition == GREEDY ? HIGHEST_PRIORITY : 0;
    pid_t child = start_neighbour(neighbour, connections);
    while (neighbour->progress->connections < connections)
        service_multiply(own);
    histogram_repeat(service_multiply, own, trial_ns / WARM_UP_DIVISOR);

    int64_t calls_before = neighbour->progress->calls;
    struct histogram histogram = histogram_repeat(service_multiply, own, trial_ns);
    rates->own[condition][pair] = histogram_rate(&histogram);
    rates->neighbours[condition][pair] =
        (double)(neighbour->progress->calls - calls_before) * 1e9 / (double)trial_ns;
    process_end(child, SIGKILL);
    workload_require_right(&own->workload, own->op.c);
}

static json_t *report(const struct load *load, const char *transport, struct rates *rates,
                      int pairs)
{
    double kept = median_ratio(rates->own[GREEDY], rates->own[PLAIN], pairs);
    double plain = median_of(rates->own[PLAIN], pairs);
    double greedy = median_of(rates->own[GREEDY], pairs);
    double plain_neighbour = median_of(rates->neighbours[PLAIN], pairs);
    double greedy_neighbour = median_of(rates->neighbours[GREEDY], pairs);
    printf("%-12s %-9s %11.0f %11.0f %5.0f%% %13.0f %13.0f\n", load->name, transport, plain, greedy,
           100 * kept, plain_neighbour, greedy_neighbour);
    return json_pack("{s:s, s:s, s:f, s:f, s:f, s:f, s:f}", "neighbour", load->name, "transport",
                     transport, "calls_per_second_beside_one", plain,
                     "calls_per_second_beside_many", greedy, "rate_kept", kept,
                     "neighbour_calls_per_second_with_one", plain_neighbour,
                     "neighbour_calls_per_second_with_many", greedy_neighbour);
}

/* A weight is found by its name and content, so the neighbour gets the public one only if it
 * offers the same of both. */
static json_t *compare(const struct bench *bench, struct neighbour neighbour, struct service *own)
{
    const struct load *load = neighbour.load;
    neighbour.workload = bench_shape(bench, load->m, load->width, load->width);
    struct mapping data = workload_create_w(&neighbour.workload);
    neighbour.weight = service_describe_weight(&neighbour.workload, data.base);
    if (!load->shares_weight)
        neighbour.weight.name = load->name;

    static struct rates rates;
    for (int pair = 0; pair < bench->pairs; pair++)
        for (int trial = pair; trial < pair + CONDITIONS; trial++)
            run_trial(own, &neighbour, bench_duration(bench, TRIAL_NS), trial % CONDITIONS, pair,
                      &rates);
    mapping_close(&data);
    bool by_ring = neighbour.options.transport == AMXGEMM_TRANSPORT_RING;
    return report(load, by_ring ? "ring" : "socket", &rates, bench->pairs);
}

static amxgemm_weight_id publish(const struct service *daemon, const struct workload *workload)
{
    if (chmod(daemon->directory, 0755) != 0 || chmod(daemon->socket_path, 0666) != 0)
        die("cannot open %s to other users: %m", daemon->socket_path);
    struct mapping data = workload_create_w(workload);
    amxgemm_weight_desc desc = service_describe_weight(workload, data.base);
    desc.flags = AMXGEMM_PUBLIC;
    amxgemm_weight_id id;
    MUST(amxgemm_register(daemon->client, &desc, &id));
    mapping_close(&data);
    return id;
}

void bench_users(const struct bench *bench)
{
    if (geteuid() != 0 || bench->core_count < 2) {
        printf("\nThe suite users is left out: it takes root, and two cores.\n");
        return;
    }
    struct service daemon;
    service_start_on(&daemon, bench, &bench->cores[0]);
    process_move_to(&bench->cores[0]);
    struct workload workload = bench_shape(bench, 1, WIDTH, WIDTH);
    amxgemm_weight_id weight = publish(&daemon, &workload);
    struct neighbour neighbour = {
        .daemon = &daemon, .core = &bench->cores[1], .options = amxgemm_options_init()};
    neighbour.progress = mmap(NULL, sizeof *neighbour.progress, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (neighbour.progress == MAP_FAILED)
        die("cannot map a page: %m");

    printf("\n1x%dx%d, %s, beside another user with 1 connection or %d at priority %d; calls/s, "
           "medians of %d pairs\n",
           WIDTH, WIDTH, bench->type, MANY, HIGHEST_PRIORITY, bench->pairs);
    printf("%-12s %-9s %11s %11s %6s %13s %13s\n", "neighbour", "transport", "beside 1",
           "beside 64", "kept", "its own, 1", "its own, 64");
    json_t *rows = json_array();
    const amxgemm_transport transports[] = {AMXGEMM_TRANSPORT_RING, AMXGEMM_TRANSPORT_SOCKET};
    for (size_t i = 0; i < sizeof transports / sizeof *transports; i++) {
        struct service own = service_join(&daemon, transports[i]);
        own.op.weight = weight;
        own.workload = workload;
        service_share_operands(&own, &workload);
        neighbour.options.transport = transports[i];
        for (neighbour.load = loads; neighbour.load->name; neighbour.load++)
            json_array_append_new(rows, compare(bench, neighbour, &own));
        service_leave(&own);
    }
    json_object_set_new(bench->results, "users", rows);
    munmap(neighbour.progress, sizeof *neighbour.progress);
    process_move_to(&bench->cpus);
    service_stop(&daemon);
}
