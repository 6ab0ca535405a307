/* The suites "crowd" and "lone": clients of the daemon, which share one copy of a model, against as
 * many oneDNN processes with a copy each.
 *
 * The sides run in an order that reverses from pair to pair, and each trial starts from fresh
 * random weights. Every ratio is the median of the ratios within pairs. */
#include "bench/harness/die.h"
#include "bench/harness/models.h"
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "bench/harness/team.h"

struct crowd {
    const struct model *model; /* which the service has loaded */
    int clients;
    bool pauses;
};

enum {
    MAX_BASELINE_CLIENTS = 8
};

/* Only a crowd of ours has to get into step; the other sides are as fast from their first call. */
#define CROWD_TRIAL_NS (1500 * MILLISECOND_NS)
#define STEADY_TRIAL_NS (300 * MILLISECOND_NS)

enum {
    BASELINE,
    OURS,
    SINGLE, /* one of our clients while the others rest */
    SIDES
};

struct side {
    struct team team; /* empty if it does not run */
    int64_t trial_ns;
    double rates[BENCH_MAX_PAIRS];
    struct histogram all;
};

/* All 0 for a side that did not run. */
struct figures {
    double rate, median_us, p99_us, pss;
};

static void run_trial(const struct bench *bench, const struct crowd *crowd, struct side *side,
                      int pair)
{
    if (side->team.size == 0)
        return;
    struct trial trial = {.duration_ns = bench_duration(bench, side->trial_ns),
                          .seed = (unsigned)bench->seed * BENCH_MAX_PAIRS + pair,
                          .pauses = crowd->pauses};
    struct histogram histogram = team_run_trial(&side->team, trial);
    side->rates[pair] = histogram_rate(&histogram);
    histogram_merge(&side->all, &histogram);
}

static void measure(const struct bench *bench, const struct crowd *crowd, struct side sides[SIDES])
{
    struct trial warm_up = {.duration_ns = bench_duration(bench, STEADY_TRIAL_NS)};
    team_run_trial(&sides[BASELINE].team, warm_up);
    team_run_trial(&sides[OURS].team, warm_up);
    for (int pair = 0; pair < bench->pairs; pair++) {
        for (int i = 0; i < SIDES; i++)
            run_trial(bench, crowd, &sides[pair % 2 ? SIDES - 1 - i : i], pair);
        team_require_right(&sides[OURS].team);
    }
}

static struct figures summarise(const struct bench *bench, struct side side)
{
    return (struct figures){median_of(side.rates, bench->pairs), histogram_median_us(&side.all),
                            histogram_p99_us(&side.all), (double)team_pss(&side.team)};
}

static json_t *report_side(const struct figures *figures)
{
    if (figures->rate == 0) {
        printf(" | %8s %8s %8s %6s", "-", "-", "-", "-");
        return json_null();
    }
    printf(" | %8.0f %8.0f %8.0f %6.0f", figures->rate, figures->median_us, figures->p99_us,
           figures->pss / MIB);
    return json_pack("{s:f, s:f, s:f, s:I}", "calls_per_second", figures->rate, "median_us",
                     figures->median_us, "p99_us", figures->p99_us, "pss_bytes",
                     (json_int_t)figures->pss);
}

static json_t *report_ratio(double ratio)
{
    if (ratio > 0)
        printf(" %6.*fx", ratio < 1 ? 3 : 2, ratio);
    else
        printf(" %7s", "-");
    return bench_positive_or_null(ratio);
}

static json_t *report(const struct bench *bench, const struct service *service,
                      const struct crowd *crowd, const struct side sides[SIDES],
                      const char *baseline)
{
    struct figures ours = summarise(bench, sides[OURS]);
    struct figures theirs = summarise(bench, sides[BASELINE]);
    ours.pss += (double)process_pss(service->process);
    double ratio = median_ratio(sides[OURS].rates, sides[BASELINE].rates, bench->pairs);
    double gain = median_ratio(sides[OURS].rates, sides[SINGLE].rates, bench->pairs);

    printf("%7d %7d %6s", crowd->clients, crowd->model->weights, crowd->pauses ? "yes" : "no");
    json_t *row = json_pack("{s:i, s:i, s:b, s:s, s:i, s:s}", "clients", crowd->clients, "weights",
                            crowd->model->weights, "pauses", crowd->pauses, "type", bench->type,
                            "pairs", bench->pairs, "peer_implementation", baseline);
    json_object_set_new(row, "ours", report_side(&ours));
    json_object_set_new(row, "peer", report_side(&theirs));
    printf(" |");
    json_object_set_new(row, "ratio", report_ratio(ratio));
    json_object_set_new(row, "ratio_to_one_client", report_ratio(gain));
    json_object_set_new(row, "pss_ratio", report_ratio(theirs.pss > 0 ? ours.pss / theirs.pss : 0));
    printf("%s%s\n", *baseline ? "  " : "", baseline);
    return row;
}

static void print_heading(void)
{
    static const char side[] = " calls/s   median     99th    PSS";
    printf("%22s | %-33s | %-33s | %s\n", "", "amxgemmd (microseconds, MiB)", "oneDNN",
           "our speed over    PSS");
    printf("clients weights pauses | %s | %s |  oneDNN  single   ratio\n", side, side);
}

/* Prints a row, and returns the same as JSON. */
static json_t *run_crowd(const struct bench *bench, const struct service *service,
                         const struct crowd *crowd)
{
    struct baseline baseline = {0};
    if (crowd->clients <= MAX_BASELINE_CLIENTS)
        baseline = baseline_start(bench, crowd->model, crowd->clients, crowd->pauses);
    struct team clients = team_of_clients(service, crowd->model, crowd->clients);
    bool crowded = crowd->clients > 1;
    struct team single = {.size = crowded ? 1 : 0, .members = {clients.members[0]}};
    struct side sides[SIDES] = {
        [BASELINE] = {.team = baseline.team, .trial_ns = STEADY_TRIAL_NS},
        [OURS] = {.team = clients, .trial_ns = crowded ? CROWD_TRIAL_NS : STEADY_TRIAL_NS},
        [SINGLE] = {.team = single, .trial_ns = STEADY_TRIAL_NS},
    };
    measure(bench, crowd, sides);
    if (!team_check(&baseline.team))
        die("oneDNN's result is wrong, though it was right when its thread setting was chosen");
    json_t *row = report(bench, service, crowd, sides, baseline.description);
    team_stop(&clients);
    team_stop(&baseline.team);
    return row;
}

enum {
    DEFAULT_CLIENTS = 8,
    DEFAULT_WEIGHTS = 24,
    QUICK_CLIENTS = 4
};

/* The list of clients ends with a zero, and a list of series with no weights. */
struct series {
    int weights;
    int clients[7];
};

static const struct series full_series[] = {
    {DEFAULT_WEIGHTS, {1, 2, 4, 8, 16, 64}},
    {128, {DEFAULT_CLIENTS}},
    {512, {DEFAULT_CLIENTS}},
    {0},
};

static void run_series(const struct bench *bench, const struct series *series, json_t *rows)
{
    struct model model = models_gigabyte(bench, series->weights);
    struct service service;
    service_start(&service, bench);
    service_load(&service, &model);
    printf("\na crowd decoding through %d weights of K=%ld, N=%ld, %s; medians of %d pairs\n",
           model.weights, model.shapes[0].k, model.shapes[0].n, bench->type, bench->pairs);
    print_heading();
    for (const int *clients = series->clients; *clients; clients++) {
        struct crowd crowd = {.model = &model, .clients = *clients, .pauses = true};
        json_array_append_new(rows, run_crowd(bench, &service, &crowd));
    }
    service_stop(&service);
}

void bench_crowd(const struct bench *bench)
{
    int clients = bench->quick ? QUICK_CLIENTS : DEFAULT_CLIENTS;
    const struct series one_row[] = {
        {bench->weights ? bench->weights : DEFAULT_WEIGHTS,
         {bench->clients ? bench->clients : clients}},
        {0},
    };
    bool in_full = !bench->quick && !bench->clients && !bench->weights;
    json_t *rows = json_array();
    for (const struct series *series = in_full ? full_series : one_row; series->weights; series++)
        run_series(bench, series, rows);
    json_object_set_new(bench->results, "crowd", rows);
}

/* What a process alone loses to the daemon, on matmuls so small that every hand-off shows. */
void bench_lone(const struct bench *bench)
{
    struct model model = models_small(bench);
    struct service service;
    service_start(&service, bench);
    service_load(&service, &model);
    printf("\none client decoding through a small model, %s; medians of %d pairs\n", bench->type,
           bench->pairs);
    print_heading();

    json_t *rows = json_array();
    struct crowd crowd = {.model = &model, .clients = 1, .pauses = true};
    json_array_append_new(rows, run_crowd(bench, &service, &crowd));
    crowd.pauses = false;
    json_array_append_new(rows, run_crowd(bench, &service, &crowd));
    json_object_set_new(bench->results, "lone", rows);
    service_stop(&service);
}
