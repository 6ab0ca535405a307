/* The suites "layers", "convoys" and "products": the same clients on this build's daemon and on
 * another's, in alternating pairs, beside what the simulator predicts for this one. */
#include "bench/harness/models.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/team.h"
#include "bench/simulator/prediction.h"

#define US MICROSECOND_NS
#define MS MILLISECOND_NS

enum {
    OURS,
    THEIRS,
    SIDES
};

struct side {
    struct service service;
    struct team team;
    struct trial trial;
};

struct comparison {
    const struct bench *bench;
    const char *name;
    struct model model;
    int64_t trial_ns;
    bool has_own_core; /* the daemon has one thread, and its client another core */
    int side_count;
    struct side sides[SIDES];
};

static double run_trial(void *context)
{
    struct side *side = context;
    side->trial.seed++;
    struct histogram histogram = team_run_trial(&side->team, side->trial);
    return histogram_rate(&histogram);
}

static json_t *report(const struct comparison *comparison, struct load load,
                      const struct contender contenders[SIDES])
{
    const struct bench *bench = comparison->bench;
    const double ours = rounds_median(bench, &contenders[OURS]);
    const double theirs = rounds_median(bench, &contenders[THEIRS]);
    const double ratio = rounds_ratio(bench, &contenders[OURS], &contenders[THEIRS]);
    const double predicted =
        comparison->model.weights > 1
            ? prediction_rate(bench, &comparison->model, load, comparison->sides->trial.duration_ns)
            : 0;
    printf("%-28s %7d %4ld to %3ld %10.1f", comparison->name, load.clients, load.least_work_ns / US,
           load.most_work_ns / US, ours);
    if (ratio > 0)
        printf(" %10.1f %6.2fx", theirs, ratio);
    else
        printf(" %10s %7s", "-", "-");
    if (predicted > 0)
        printf(" %10.1f %+6.0f%%", predicted, 100 * (predicted / ours - 1));
    printf("\n");
    return json_pack("{s:s, s:i, s:I, s:I, s:f, s:o, s:o, s:o}", "model", comparison->name,
                     "clients", load.clients, "least_work_ns", (json_int_t)load.least_work_ns,
                     "most_work_ns", (json_int_t)load.most_work_ns, "calls_per_second", ours,
                     "baseline_calls_per_second", bench_positive_or_null(theirs), "ratio",
                     bench_positive_or_null(ratio), "simulated_calls_per_second",
                     bench_positive_or_null(predicted));
}

static json_t *compare_load(struct comparison *comparison, struct load load)
{
    const struct bench *bench = comparison->bench;
    static struct contender contenders[SIDES];
    memset(contenders, 0, sizeof contenders);
    if (comparison->has_own_core)
        process_move_to(&bench->cores[1]);
    for (int i = 0; i < comparison->side_count; i++) {
        struct side *side = &comparison->sides[i];
        side->team = team_of_clients(&side->service, &comparison->model, load.clients);
        side->trial = (struct trial){.duration_ns = bench_duration(bench, comparison->trial_ns),
                                     .seed = (unsigned)bench->seed * BENCH_MAX_PAIRS,
                                     .least_work_ns = load.least_work_ns,
                                     .most_work_ns = load.most_work_ns};
        contenders[i].measure = run_trial;
        contenders[i].context = side;
        run_trial(side); /* to warm up */
    }
    process_move_to(&bench->cpus);
    rounds_run(bench, contenders, SIDES);
    for (int i = 0; i < comparison->side_count; i++) {
        team_require_right(&comparison->sides[i].team);
        team_stop(&comparison->sides[i].team);
    }
    return report(comparison, load, contenders);
}

/* A load with no clients ends the list. */
static void compare(struct comparison comparison, const struct load *loads, json_t *rows)
{
    struct bench bench = *comparison.bench;
    comparison.side_count = bench.baseline ? SIDES : 1;
    for (int i = 0; i < comparison.side_count; i++) {
        struct service *service = &comparison.sides[i].service;
        bench.build = i == THEIRS ? bench.baseline : bench.build;
        if (comparison.has_own_core)
            service_start_on(service, &bench, &bench.cores[0]);
        else
            service_start(service, &bench);
        service_load(service, &comparison.model);
    }
    for (; loads->clients > 0; loads++)
        json_array_append_new(rows, compare_load(&comparison, *loads));
    for (int i = 0; i < comparison.side_count; i++)
        service_stop(&comparison.sides[i].service);
}

static json_t *begin_table(const struct bench *bench)
{
    printf("\ncalls/s%s%s; medians of %d pairs\n%-28s %7s %11s %10s %10s %7s %10s %7s\n",
           bench->baseline ? ", against the daemon in " : "",
           bench->baseline ? bench->baseline : "", bench->pairs, "", "clients", "own work, us",
           "ours", "baseline", "ratio", "simulated", "off by");
    json_t *rows = json_array();
    json_object_set_new(bench->results, bench->suite, rows);
    return rows;
}

void bench_small_layers(const struct bench *bench)
{
    static const struct load loads[] = {{1, 10 * US, 10 * US},
                                        {1, 100 * US, 100 * US},
                                        {6, 10 * US, 10 * US},
                                        {6, 100 * US, 100 * US},
                                        {0}};
    json_t *rows = begin_table(bench);
    struct model model = models_small(bench);
    for (int i = 0; i < model.shape_count; i++)
        model.shapes[i].store_as = AMXGEMM_S4;
    compare((struct comparison){bench, "135M, s4", model, .trial_ns = 300 * MS}, loads, rows);
    compare((struct comparison){bench, "135M, bf16", models_small(bench), .trial_ns = 300 * MS},
            (const struct load[]){{1, 0, 0}, {1, 20 * US, 100 * US}, {0}}, rows);
}

void bench_convoys(const struct bench *bench)
{
    static const struct load loads[] = {{8, 20 * US, 100 * US}, {0}};
    json_t *rows = begin_table(bench);
    compare((struct comparison){bench, "512 weights, bf16", models_gigabyte(bench, 512),
                                .trial_ns = 1000 * MS},
            loads, rows);
    compare((struct comparison){bench, "24 weights, bf16", models_gigabyte(bench, 24),
                                .trial_ns = 1000 * MS},
            loads, rows);
}

void bench_products(const struct bench *bench)
{
    static const struct load lone[] = {{1, 0, 0}, {0}};
    json_t *rows = begin_table(bench);
    if (bench->core_count > 1)
        compare((struct comparison){bench, "1x64x64, a core each",
                                    model_of(bench_shape(bench, 1, 64, 64), 1), 200 * MS,
                                    .has_own_core = true},
                lone, rows);
    const int64_t(*layers)[2] = bench_layers(bench);
    for (int i = 0; i < 3 && layers[i][0]; i++) {
        const struct workload shape = bench_shape(bench, 128 << i, layers[i][0], layers[i][1]);
        char name[64];
        snprintf(name, sizeof name, "%ldx%ldx%ld, %s", shape.m, shape.k, shape.n, bench->type);
        compare((struct comparison){bench, name, model_of(shape, 1), .trial_ns = 200 * MS}, lone,
                rows);
    }
}
