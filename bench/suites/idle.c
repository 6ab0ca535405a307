/* The CPU time that the daemon takes while its clients stay connected and ask for nothing. */
#include "bench/harness/histogram.h"
#include "bench/harness/process.h"
#include "bench/harness/service.h"
#include "daemon/platform/clock.h"

#include <unistd.h>

enum {
    CLIENTS = 100,
    WIDTH = 512,
    SETTLE_US = 100 * 1000 /* for the daemon's threads to stop spinning */
};

#define WATCH_NS (5 * SECOND_NS)

static json_t *watch(const struct bench *bench, pid_t daemon)
{
    usleep(SETTLE_US);
    int64_t start = clock_now_ns();
    int64_t used_before = process_cpu_ns(daemon);
    usleep(bench_duration(bench, WATCH_NS) / MICROSECOND_NS);
    double used = (double)(process_cpu_ns(daemon) - used_before);
    double elapsed = (double)(clock_now_ns() - start);

    printf("\nan idle daemon\n%7s %8s %17s %16s\n%7d %8.1f %17.0f %15.4f%%\n", "clients", "seconds",
           "CPU microseconds", "share of a core", CLIENTS, elapsed / SECOND_NS,
           used / MICROSECOND_NS, 100 * used / elapsed);
    return json_pack("{s:i, s:f, s:f}", "clients", CLIENTS, "seconds", elapsed / SECOND_NS,
                     "share_of_core", used / elapsed);
}

void bench_idle(const struct bench *bench)
{
    struct workload workload = bench_shape(bench, 1, WIDTH, WIDTH);
    struct service service;
    struct service clients[CLIENTS];
    service_start(&service, bench);
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = service_join(&service, AMXGEMM_TRANSPORT_AUTO);
        service_prepare(&clients[i], &workload);
        service_multiply(&clients[i]);
    }
    json_object_set_new(bench->results, "idle", watch(bench, service.process));
    for (int i = 0; i < CLIENTS; i++)
        service_leave(&clients[i]);
    service_stop(&service);
}
