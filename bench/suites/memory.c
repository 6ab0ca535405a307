/* Measures what registering a weight takes, and what each further client adds. */
#include "bench/bench.h"
#include "bench/harness/die.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "daemon/platform/clock.h"

#include <signal.h>
#include <unistd.h>

enum {
    CLIENTS = 8,
    SETTLE_US = 200 * 1000 /* for the daemon to unmap what was dropped */
};

struct registration {
    double seconds;
    int64_t packed_bytes;
    int64_t client_extra, daemon_extra; /* the peaks, beyond the source and the packed copy */
};

static struct workload sized(const struct bench *bench, struct workload workload)
{
    workload.m = 1;
    workload.k = 4608;
    workload.n = bench->quick ? 9216 : 36864;
    return workload;
}

static int64_t reset_peak(pid_t process)
{
    process_reset_peak(process);
    return process_memory(process, "status", "VmRSS");
}

static struct registration register_once(const struct service *service,
                                         const amxgemm_weight_desc *desc)
{
    int64_t client_before = reset_peak(getpid());
    int64_t daemon_before = reset_peak(service->process);
    amxgemm_weight_id id;
    int64_t start = clock_now_ns();
    MUST(amxgemm_register(service->client, desc, &id));
    struct registration result = {.seconds = (double)(clock_now_ns() - start) * 1e-9};

    amxgemm_weight_info info = amxgemm_weight_info_init();
    MUST(amxgemm_lookup(service->client, desc->name, &info));
    result.packed_bytes = (int64_t)info.packed_bytes;
    result.client_extra = process_memory(getpid(), "status", "VmHWM") - client_before;
    result.daemon_extra =
        process_memory(service->process, "status", "VmHWM") - daemon_before - result.packed_bytes;
    MUST(amxgemm_unregister(service->client, id));
    usleep(SETTLE_US);
    return result;
}

/* The first time takes whatever pages the system has; the later ones reuse those. */
static json_t *measure_registration(const struct bench *bench, const struct service *service,
                                    const char *type, const struct workload *workload,
                                    const amxgemm_weight_desc *desc)
{
    struct registration first = register_once(service, desc);
    double seconds[bench->pairs];
    for (int i = 0; i < bench->pairs; i++) {
        struct registration again = register_once(service, desc);
        seconds[i] = again.seconds;
        first.client_extra = larger(first.client_extra, again.client_extra);
        first.daemon_extra = larger(first.daemon_extra, again.daemon_extra);
    }

    const char *layout = desc->layout == AMXGEMM_NK ? "nk" : "kn";
    double bytes = (double)workload_w_bytes(workload);
    double first_rate = bytes / first.seconds * 1e-9;
    double rate = bytes / median_of(seconds, bench->pairs) * 1e-9;
    double growth = (double)first.packed_bytes / bytes - 1;
    printf("%-5s %-6s %6.0f %+8.3f%% %11.2f %11.2f %11.1f %11.1f\n", type, layout, bytes / MIB,
           100 * growth, first_rate, rate, (double)first.client_extra / MIB,
           (double)first.daemon_extra / MIB);
    return json_pack("{s:s, s:s, s:f, s:f, s:f, s:I, s:I}", "type", type, "layout", layout,
                     "packed_growth", growth, "first_gb_per_second", first_rate, "gb_per_second",
                     rate, "client_extra_bytes", (json_int_t)first.client_extra,
                     "daemon_extra_bytes", (json_int_t)first.daemon_extra);
}

static json_t *measure_registrations(const struct bench *bench, const struct service *service)
{
    printf("\nregistering a named weight\n%-5s %-6s %6s %9s %11s %11s %11s %11s\n", "type",
           "layout", "MiB", "packed", "first GB/s", "again GB/s", "client +MiB", "daemon +MiB");
    json_t *rows = json_array();
    for (const struct named_type *type = named_types; type->name; type++) {
        if (type->workload.a != type->workload.w)
            continue;
        struct workload workload = sized(bench, type->workload);
        struct mapping source = workload_create_w(&workload);
        amxgemm_weight_desc desc = service_describe_weight(&workload, source.base);
        for (desc.layout = AMXGEMM_NK; desc.layout <= AMXGEMM_KN; desc.layout++)
            json_array_append_new(
                rows, measure_registration(bench, service, type->name, &workload, &desc));
        mapping_close(&source);
    }
    return rows;
}

/* Starts a process that registers the weight, multiplies by it, and stays connected. */
static pid_t start_client(const struct service *service, const struct workload *workload)
{
    int ready[2];
    if (pipe(ready) != 0)
        die("cannot create a pipe: %m");
    pid_t process = process_fork();
    if (process == 0) {
        struct service own = service_join(service, AMXGEMM_TRANSPORT_AUTO);
        service_prepare(&own, workload);
        service_multiply(&own);
        if (workload_check(workload, own.op.c) && write(ready[1], "", 1) == 1)
            pause();
        _exit(1);
    }
    close(ready[1]);
    if (read(ready[0], &(char){0}, 1) != 1)
        die("a client failed");
    close(ready[0]);
    return process;
}

static int64_t summed_pss(const struct service *service, const pid_t *clients, int count)
{
    usleep(SETTLE_US);
    int64_t bytes = process_pss(service->process);
    for (int i = 0; i < count; i++)
        bytes += process_pss(clients[i]);
    return bytes;
}

static json_t *measure_sharing(const struct bench *bench, const struct service *service)
{
    struct workload workload = sized(bench, named_types[1].workload);
    pid_t clients[CLIENTS] = {start_client(service, &workload)};
    int64_t one = summed_pss(service, clients, 1);
    for (int i = 1; i < CLIENTS; i++)
        clients[i] = start_client(service, &workload);
    int64_t all = summed_pss(service, clients, CLIENTS);
    int64_t huge = process_memory(service->process, "smaps_rollup", "ShmemPmdMapped");
    for (int i = 0; i < CLIENTS; i++)
        process_end(clients[i], SIGKILL);

    printf(
        "\nsummed PSS of the daemon and its clients, on one weight of %ld MiB (%ld on huge pages)\n"
        "1 client %.1f MiB, %d clients %.1f MiB: %+.2f%%\n",
        workload_w_bytes(&workload) / MIB, huge / MIB, (double)one / MIB, CLIENTS,
        (double)all / MIB, 100 * ((double)all / (double)one - 1));
    return json_pack("{s:I, s:I, s:I}", "one_client_bytes", (json_int_t)one, "eight_clients_bytes",
                     (json_int_t)all, "huge_page_bytes", (json_int_t)huge);
}

void bench_memory(const struct bench *bench)
{
    struct service service;
    service_start(&service, bench);
    json_object_set_new(bench->results, "registration", measure_registrations(bench, &service));
    json_object_set_new(bench->results, "sharing", measure_sharing(bench, &service));
    service_stop(&service);
}
