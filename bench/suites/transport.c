/* The round trip of a tiny matmul over the ring and over the socket, with a core for each end. */
#include "bench/harness/histogram.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"

enum {
    WIDTH = 64,
    COUNTED_CALLS = 20000
};

#define TRIAL_NS (200 * MILLISECOND_NS)

enum {
    RING,
    SOCKET,
    ROUTES
};

struct route {
    const char *name;
    amxgemm_transport transport;
    struct service service;
    double medians[BENCH_MAX_PAIRS];
    struct histogram all;
    int64_t syscalls; /* of both ends, in COUNTED_CALLS; -1 if unknown */
};

static void run_trial(const struct bench *bench, struct route *route, int pair)
{
    workload_time(service_multiply, &route->service); /* to warm up */
    struct histogram histogram =
        histogram_repeat(service_multiply, &route->service, bench_duration(bench, TRIAL_NS));
    route->medians[pair] = histogram_median_us(&histogram);
    histogram_merge(&route->all, &histogram);
}

static json_t *report(const struct bench *bench, const struct route routes[ROUTES])
{
    double ratio = median_ratio(routes[SOCKET].medians, routes[RING].medians, bench->pairs);
    json_t *results = json_pack("{s:f}", "ratio", ratio);
    printf("\nround trip of 1x%dx%d, %s, in microseconds\n%-7s %9s %9s  %s\n", WIDTH, WIDTH,
           bench->type, "", "median", "99th", "system calls in each");
    for (const struct route *route = routes; route < routes + ROUTES; route++) {
        double median = histogram_median_us(&route->all);
        double p99 = histogram_p99_us(&route->all);
        double syscalls = (double)route->syscalls / COUNTED_CALLS;
        printf("%-7s %9.2f %9.2f  ", route->name, median, p99);
        if (syscalls < 0)
            printf("not counted: that takes root and tracefs\n");
        else
            printf("%.4f\n", syscalls);
        json_object_set_new(results, route->name,
                            json_pack("{s:f, s:f, s:o}", "median_us", median, "p99_us", p99,
                                      "system_calls",
                                      syscalls < 0 ? json_null() : json_real(syscalls)));
    }
    printf("the ring is %.1fx as fast, as the median of %d pairs\n", ratio, bench->pairs);
    return results;
}

static json_t *measure(const struct bench *bench, const struct service *service)
{
    struct workload workload = bench_shape(bench, 1, WIDTH, WIDTH);
    struct route routes[ROUTES] = {
        [RING] = {.name = "ring", .transport = AMXGEMM_TRANSPORT_RING},
        [SOCKET] = {.name = "socket", .transport = AMXGEMM_TRANSPORT_SOCKET},
    };
    for (int i = 0; i < ROUTES; i++) {
        routes[i].service = service_join(service, routes[i].transport);
        service_prepare(&routes[i].service, &workload);
    }
    for (int pair = 0; pair < bench->pairs; pair++)
        for (int turn = pair; turn < pair + ROUTES; turn++)
            run_trial(bench, &routes[turn % ROUTES], pair);
    for (struct route *route = routes; route < routes + ROUTES; route++) {
        route->syscalls =
            syscalls_during(service->process, service_multiply, &route->service, COUNTED_CALLS);
        service_leave(&route->service);
    }
    return report(bench, routes);
}

void bench_transport(const struct bench *bench)
{
    if (bench->core_count < 2) {
        printf("\nthe transport suite needs two cores\n");
        json_object_set_new(bench->results, "transport", json_null());
        return;
    }
    struct service service;
    service_start_on(&service, bench, &bench->cores[0]);
    process_move_to(&bench->cores[1]);
    json_object_set_new(bench->results, "transport", measure(bench, &service));
    process_move_to(&bench->cpus);
    service_stop(&service);
}
