/* Whether time and memory grow faster than the work. A usual load and one with ten times its M,
 * weights or clients each have a daemon of their own, and take turns. */
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/team.h"

enum {
    FACTOR = 10,
    WEIGHTS = 24,
    SIDE = 2048, /* K and N. The usual weights are then beyond the caches, as the larger are. */
    QUICK_SIDE = 256
};

#define TRIAL_NS (1500 * MILLISECOND_NS) /* a crowd has to get into step */

enum {
    USUAL,
    LARGER,
    LOADS
};

struct load {
    int m, weights, clients;
};

static const struct growth {
    const char *name;
    struct load loads[LOADS];
} growths[] = {
    {"m", {{256, WEIGHTS, 1}, {256 * FACTOR, WEIGHTS, 1}}},
    {"weights", {{1, WEIGHTS, 1}, {1, WEIGHTS *FACTOR, 1}}},
    {"clients", {{1, WEIGHTS, 8}, {1, WEIGHTS, 8 * FACTOR}}},
    {0},
};

struct run {
    struct load load;
    struct service service;
    struct team team;
    struct trial trial;
};

/* A pass takes every client through every weight once. */
static double calls_in_pass(const struct load *load)
{
    return (double)load->weights * load->clients;
}

static double time_pass(void *context)
{
    struct run *run = context;
    run->trial.seed++;
    struct histogram histogram = team_run_trial(&run->team, run->trial);
    team_require_right(&run->team);
    return calls_in_pass(&run->load) / histogram_rate(&histogram);
}

static void start(struct run *run, const struct bench *bench, struct load load)
{
    int64_t side = bench->quick ? QUICK_SIDE : SIDE;
    struct model model = model_of(bench_shape(bench, load.m, side, side), load.weights);
    run->load = load;
    run->trial = (struct trial){.duration_ns = bench_duration(bench, TRIAL_NS),
                                .seed = (unsigned)bench->seed * BENCH_MAX_PAIRS};
    service_start(&run->service, bench);
    service_load(&run->service, &model);
    run->team = team_of_clients(&run->service, &model, load.clients);
    time_pass(run); /* to warm up */
}

static json_t *describe(const struct run *run, double seconds)
{
    int64_t pss = process_pss(run->service.process) + team_pss(&run->team);
    printf(" | %4d %7d %7d %8.1f %6ld", run->load.m, run->load.weights, run->load.clients,
           seconds * 1e3, pss / MIB);
    return json_pack("{s:i, s:i, s:i, s:f, s:I}", "m", run->load.m, "weights", run->load.weights,
                     "clients", run->load.clients, "pass_seconds", seconds, "pss_bytes",
                     (json_int_t)pss);
}

static json_t *report(const struct bench *bench, const char *name, const struct run runs[LOADS],
                      const struct contender sides[LOADS])
{
    printf("%-7s", name);
    json_t *loads[LOADS];
    double rows[LOADS];
    for (int i = 0; i < LOADS; i++) {
        loads[i] = describe(&runs[i], rounds_median(bench, &sides[i]));
        rows[i] = calls_in_pass(&runs[i].load) * runs[i].load.m;
    }
    double work = rows[LARGER] / rows[USUAL];
    double time = rounds_ratio(bench, &sides[LARGER], &sides[USUAL]);
    double memory =
        bench_number(loads[LARGER], "pss_bytes") / bench_number(loads[USUAL], "pss_bytes");
    printf(" | %5.2fx %5.2fx %5.2fx\n", work, time, memory);
    return json_pack("{s:s, s:s, s:o, s:o, s:f, s:f, s:f}", "grows", name, "type", bench->type,
                     "usual", loads[USUAL], "larger", loads[LARGER], "work_ratio", work,
                     "time_ratio", time, "pss_ratio", memory);
}

static json_t *compare(const struct bench *bench, const struct growth *growth)
{
    struct run runs[LOADS];
    struct contender sides[LOADS];
    for (int i = 0; i < LOADS; i++) {
        start(&runs[i], bench, growth->loads[i]);
        sides[i] = (struct contender){.measure = time_pass, .context = &runs[i]};
    }
    rounds_run(bench, sides, LOADS);
    json_t *row = report(bench, growth->name, runs, sides);
    for (int i = 0; i < LOADS; i++)
        team_stop(&runs[i].team);
    for (int i = 0; i < LOADS; i++)
        service_stop(&runs[i].service);
    return row;
}

void bench_scaling(const struct bench *bench)
{
    static const char load[] = "   M weights clients pass, ms    PSS";
    printf("\nten times the work, in passes of every client over every weight, %s; medians of %d "
           "pairs\n"
           "%7s | %-36s | %-36s | %s\n%-7s | %s | %s |   work   time    PSS\n",
           bench->type, bench->pairs, "", "usual (PSS summed, in MiB)", "larger",
           "larger over usual", "grows", load, load);
    json_t *rows = json_array();
    for (const struct growth *growth = growths; growth->name; growth++)
        json_array_append_new(rows, compare(bench, growth));
    json_object_set_new(bench->results, "scaling", rows);
}
