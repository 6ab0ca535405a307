/* Whether oneDNN is the fastest library: times oneMKL, OpenBLAS and the daemon against it. */
#include "bench/harness/die.h"
#include "bench/harness/remote.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "bench/harness/shapes.h"

enum {
    ONEDNN,
    MKL,
    OPENBLAS,
    LIBRARIES,
    OURS = LIBRARIES,
    CONTENDERS
};

static const char *const names[CONTENDERS] = {"oneDNN", "oneMKL", "OpenBLAS", "amxgemmd"};
static const char *const programs[LIBRARIES] = {PEER_ONEDNN, "bench/mkl_peer",
                                                "bench/openblas_peer"};

struct comparison {
    const struct bench *bench;
    struct remote peers[LIBRARIES];
    struct service service;
};

static double time_ours(void *service)
{
    return workload_time(service_multiply, service);
}

static json_t *report_side(double gops, double ratio, bool is_wrong)
{
    if (gops == 0) {
        printf(" %16s", "-");
        return json_null();
    }
    printf(" %8.1f", gops);
    if (is_wrong || ratio == 0)
        printf(" %7s", is_wrong ? "wrong" : "-");
    else
        printf(" %6.2fx", ratio);
    return json_pack("{s:f, s:o, s:b}", "gops", gops, "ratio", bench_positive_or_null(ratio),
                     "is_wrong", is_wrong);
}

static json_t *measure(struct comparison *comparison, const char *type,
                       const struct workload *workload)
{
    const struct bench *bench = comparison->bench;
    struct contender sides[CONTENDERS] = {
        [OURS] = {.measure = time_ours, .context = &comparison->service}};
    struct worker_reply replies[LIBRARIES];
    service_prepare(&comparison->service, workload);
    for (int i = 0; i < LIBRARIES; i++) {
        replies[i] = remote_prepare(&comparison->peers[i], workload);
        if (replies[i].ok)
            sides[i] = (struct contender){.measure = remote_time, .context = &comparison->peers[i]};
    }
    rounds_run(bench, sides, CONTENDERS);
    workload_require_right(workload, comparison->service.op.c);

    printf("%-5s %5ld %6ld %6ld", type, workload->m, workload->k, workload->n);
    json_t *row = bench_shape_row(workload);
    json_object_set_new(row, "type", json_string(type));
    for (int i = 0; i < CONTENDERS; i++) {
        bool library_ran = i < LIBRARIES && replies[i].ok;
        json_t *side = report_side(rounds_gops(bench, &sides[i], workload),
                                   rounds_ratio(bench, &sides[ONEDNN], &sides[i]),
                                   library_ran && !remote_check(&comparison->peers[i]));
        if (library_ran)
            json_object_set_new(side, "implementation", json_string(replies[i].text));
        json_object_set_new(row, names[i], side);
    }
    printf("\n");
    return row;
}

/* Returns the libraries' versions. */
static json_t *start(struct comparison *comparison)
{
    const struct bench *bench = comparison->bench;
    struct peer_setting setting = {.threads = bench->threads, .spins = true, .cpus = bench->cpus};
    service_start(&comparison->service, bench);
    printf("\nGop/s and speed over oneDNN, %d threads each, medians of %d rounds\n", bench->threads,
           bench->pairs);
    if (strcmp(bench->isa_flag, "auto") != 0)
        printf("only oneDNN and amxgemmd are held to %s\n", bench->isa_flag);
    json_t *versions = json_object();
    for (int i = 0; i < LIBRARIES; i++) {
        comparison->peers[i] = remote_start(bench, programs[i], &setting);
        struct worker_reply about =
            remote_ask(&comparison->peers[i], (struct worker_request){.kind = WORKER_DESCRIBE});
        printf("  %s\n", about.text);
        json_object_set_new(versions, names[i], json_string(about.text));
    }
    printf("%-5s %5s %6s %6s", "type", "M", "K", "N");
    for (int i = 0; i < CONTENDERS; i++)
        printf(" %16s", names[i]);
    printf("\n");
    return versions;
}

void bench_peers(const struct bench *bench)
{
    if (!bench->has_peers) {
        if (bench->named_suites)
            die("the suite peers needs PEERS=prefix, with oneMKL and OpenBLAS in prefix/lib");
        return;
    }
    struct comparison comparison = {.bench = bench};
    json_t *versions = start(&comparison);
    json_t *rows = json_array();
    for (const struct named_type *type = named_types; type->name; type++) {
        if (!bench_selects(bench->type, type->name))
            continue;
        struct shapes shapes = shapes_list(bench, type->name);
        for (int i = 0; i < shapes.count; i++)
            json_array_append_new(rows, measure(&comparison, type->name, &shapes.list[i]));
    }
    json_object_set_new(bench->results, "peers",
                        json_pack("{s:o, s:o}", "versions", versions, "shapes", rows));
    for (int i = 0; i < LIBRARIES; i++)
        remote_stop(&comparison.peers[i]);
    service_stop(&comparison.service);
}
