/* The benchmark's command line. bench.mk describes the options. */
#include "bench/bench.h"
#include "bench/harness/die.h"
#include "bench/harness/workload.h"
#include "daemon/gemm/compression.h"
#include "daemon/platform/amx.h"
#include "daemon/platform/memory.h"
#include "daemon/platform/placement.h"
#include "daemon/platform/topology.h"
#include "proto/dtype.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>

enum {
    DEFAULT_PAIRS = 7,
    QUICK_PAIRS = 3
};

const struct named_type named_types[NAMED_TYPE_COUNT + 1] = {
    {"f32", {.a = AMXGEMM_F32, .w = AMXGEMM_F32, .c = AMXGEMM_F32}},
    {"bf16", {.a = AMXGEMM_BF16, .w = AMXGEMM_BF16, .c = AMXGEMM_F32}},
    {"s8", {.a = AMXGEMM_S8, .w = AMXGEMM_S8, .c = AMXGEMM_S32}},
    {"u8s8", {.a = AMXGEMM_U8, .w = AMXGEMM_S8, .c = AMXGEMM_S32}},
    {0},
};

static const struct suite {
    const char *name;
    void (*run)(const struct bench *bench);
    const char *type; /* that it runs unless TYPE is given; NULL for several */
    bool takes_type;  /* if not, a TYPE other than its own leaves it out */
    int pairs;        /* unless PAIRS or QUICK is given; fewer where trials are long */
} suites[] = {
    {"memory", bench_memory, NULL, false, DEFAULT_PAIRS},
    {"gemma", bench_speed, NULL, true, DEFAULT_PAIRS},
    {"decode", bench_speed, NULL, true, DEFAULT_PAIRS},
    {"narrow", bench_narrow, "u8s8", false, DEFAULT_PAIRS},
    {"awkward", bench_speed, NULL, true, 5},
    {"peers", bench_peers, NULL, true, DEFAULT_PAIRS},
    {"cycles", bench_cycles, "u8s8", false, DEFAULT_PAIRS},
    {"quantised", bench_quantised, "bf16", false, 5},
    {"ggml", bench_ggml, NULL, false, 5},
    {"experts", bench_experts, NULL, false, 5},
    {"fusion", bench_fusion, "u8s8", true, DEFAULT_PAIRS},
    {"tuning", bench_tuning, NULL, false, DEFAULT_PAIRS},
    {"crowd", bench_crowd, "bf16", true, 5},
    {"lone", bench_lone, "bf16", true, DEFAULT_PAIRS},
    {"scaling", bench_scaling, "bf16", true, 5},
    {"transport", bench_transport, "bf16", true, DEFAULT_PAIRS},
    {"fairness", bench_fairness, "bf16", true, 3},
    {"users", bench_users, "bf16", true, 3},
    {"idle", bench_idle, "bf16", false, DEFAULT_PAIRS},
    {"restart", bench_restart, "bf16", false, DEFAULT_PAIRS},
    {"state", bench_state, "bf16", false, 5},
    {"layers", bench_small_layers, "bf16", false, DEFAULT_PAIRS},
    {"convoys", bench_convoys, "bf16", false, 5},
    {"products", bench_products, "bf16", true, DEFAULT_PAIRS},
    {"simulated", bench_simulated, NULL, false, 1},
    {0},
};

static const struct suite shape_suite = {"shape", bench_speed, NULL, true, DEFAULT_PAIRS};

static const struct named_type *find_type(const char *name)
{
    for (const struct named_type *type = named_types; type->name; type++)
        if (strcmp(name, type->name) == 0)
            return type;
    die("TYPE is f32, bf16, s8 or u8s8");
}

struct workload bench_typed_shape(const char *type, int64_t m, int64_t k, int64_t n)
{
    struct workload workload = find_type(type)->workload;
    workload.m = m;
    workload.k = k;
    workload.n = n;
    return workload;
}

/* Reads a positive number that ends in `terminator`, and steps past both. */
static int take_number(const char **text, char terminator, long most, const char *expectation)
{
    char *end;
    long value = strtol(*text, &end, 10);
    if (value < 1 || value > most || *end != terminator)
        die("%s", expectation);
    *text = end + 1;
    return (int)value;
}

static enum backend find_backend(const char *name)
{
    for (enum backend backend = 0; backend < BACKEND_COUNT; backend++)
        if (strcmp(name, backend_name(backend)) == 0)
            return backend;
    die("BACKEND is auto, native or onednn");
}

static const char *find_compression(const char *name)
{
    for (enum compression when = 0; when < COMPRESSION_COUNT; when++)
        if (strcmp(name, compression_name(when)) == 0)
            return name;
    die("COMPRESS is auto, on or off");
}

static enum isa find_isa(const char *name)
{
    amx_enable(strcmp(name, "amx") == 0, &(struct failure){0});
    enum isa best = isa_best(cpu_detect().features);
    for (enum isa isa = 0; isa <= best; isa++)
        if (strcmp(name, isa_name(isa)) == 0 || (isa == best && strcmp(name, "auto") == 0))
            return isa;
    die("ISA %s is not one that this CPU runs; its best is %s", name, isa_name(best));
}

static uint64_t suite_bit(const struct suite *suite)
{
    return UINT64_C(1) << (suite - suites);
}

static const struct suite *find_suite(const char *name)
{
    char names[512] = "";
    for (const struct suite *suite = suites; suite->name; suite++) {
        if (strcmp(name, suite->name) == 0)
            return suite;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, " %s", suite->name);
    }
    die("SUITE is one of:%s", names);
}

static void parse_option(struct bench *bench, int letter, const char *value)
{
    static const char shape_form[] = "SHAPE is MxKxN, such as 128x3072x24576";
    if (letter == 'q') {
        bench->quick = true;
    } else if (letter == 'l') {
        bench->has_peers = true;
    } else if (letter == 'g') {
        bench->has_ggml = true;
    } else if (letter == 'f') {
        if (!(bench->format = dtype_from_name(value)))
            die("FORMAT %s is not a type", value);
    } else if (letter == 's') {
        bench->named_suites |= suite_bit(find_suite(value));
    } else if (letter == 'y') {
        bench->type = find_type(value)->name;
    } else if (letter == 'a') {
        bench->baseline = value;
    } else if (letter == 'i') {
        bench->isa_flag = value;
    } else if (letter == 'z') {
        bench->compress = find_compression(value);
    } else if (letter == 'b') {
        bench->backend = find_backend(value);
    } else if (letter == 'r') {
        bench->seed = take_number(&value, '\0', INT_MAX, "SEED is a positive number");
    } else if (letter == 't') {
        bench->threads = take_number(&value, '\0', POOL_MAX_THREADS, "THREADS is 1 to 1024");
    } else if (letter == 'p') {
        bench->pairs = take_number(&value, '\0', BENCH_MAX_PAIRS, "PAIRS is 1 to 1000");
    } else if (letter == 'c') {
        bench->named_suites = suite_bit(find_suite("crowd"));
        bench->clients = take_number(&value, '\0', BENCH_MAX_CLIENTS, "CLIENTS is 1 to 256");
    } else if (letter == 'w') {
        bench->named_suites = suite_bit(find_suite("crowd"));
        bench->weights = take_number(&value, '\0', MODEL_MAX_WEIGHTS, "WEIGHTS is 1 to 4096");
    } else if (letter == 'x') {
        bench->shape.m = take_number(&value, 'x', INT_MAX, shape_form);
        bench->shape.k = take_number(&value, 'x', INT_MAX, shape_form);
        bench->shape.n = take_number(&value, '\0', INT_MAX, shape_form);
    } else {
        exit(EXIT_FAILURE); /* getopt has named the mistake */
    }
}

static struct bench parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {
        {"quick", no_argument, NULL, 'q'},
        {"suite", required_argument, NULL, 's'},
        {"type", required_argument, NULL, 'y'},
        {"shape", required_argument, NULL, 'x'},
        {"isa", required_argument, NULL, 'i'},
        {"threads", required_argument, NULL, 't'},
        {"pairs", required_argument, NULL, 'p'},
        {"backend", required_argument, NULL, 'b'},
        {"seed", required_argument, NULL, 'r'},
        {"clients", required_argument, NULL, 'c'},
        {"weights", required_argument, NULL, 'w'},
        {"peers", no_argument, NULL, 'l'},
        {"compress", required_argument, NULL, 'z'},
        {"ggml", no_argument, NULL, 'g'},
        {"format", required_argument, NULL, 'f'},
        {"baseline", required_argument, NULL, 'a'},
        {0},
    };
    struct bench bench = {.isa_flag = "auto", .backend = BACKEND_AUTO, .seed = 1};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        parse_option(&bench, letter, optarg);
    if (optind != argc - 1)
        die("run this through `make bench`");
    bench.build = argv[optind];
    if (bench.pairs == 0 && bench.quick)
        bench.pairs = QUICK_PAIRS;
    bench.isa = find_isa(bench.isa_flag);
    return bench;
}

/* The daemon and the peers inherit this node's CPUs and memory. */
static void settle_on_node(struct bench *bench)
{
    struct placement_request request = {.threads = bench->threads};
    struct placement placement;
    struct failure failure;
    if (!placement_apply(&placement, &request, &failure))
        die("%s", failure.message);
    static struct id_set cores[ID_SET_SIZE];
    bench->cpus = placement.cpus;
    bench->cores = cores;
    for (struct id_set left = placement.cpus; id_set_count(&left) > 0;)
        cores[bench->core_count++] = topology_take_core("", &left);
    struct memory memory;
    memory_open(&memory, "", placement.bind_errno == 0 ? &placement.nodes : NULL);
    bench->memory_bytes = memory_tightest(&memory)->bytes;
    memory_close(&memory);
    bench->threads = placement.threads;
    bench->pool = placement_create_pool(&placement);
}

static bool takes_type(const struct bench *bench, const struct suite *suite)
{
    return !bench->type || suite->takes_type ||
           (suite->type && strcmp(bench->type, suite->type) == 0);
}

/* The suite's defaults fill in what the command line left open. */
static void run_suite(struct bench bench, const struct suite *suite)
{
    bench.suite = suite->name;
    bench.type = bench.type ? bench.type : suite->type;
    bench.pairs = bench.pairs ? bench.pairs : suite->pairs;
    suite->run(&bench);
}

static void run_suites(const struct bench *bench)
{
    if (bench->shape.m) {
        run_suite(*bench, &shape_suite);
        return;
    }
    for (const struct suite *suite = suites; suite->name; suite++)
        if (bench->named_suites & suite_bit(suite) && !takes_type(bench, suite))
            die("the suite %s does not take TYPE=%s", suite->name, bench->type);
    for (const struct suite *suite = suites; suite->name; suite++)
        if (bench->named_suites ? bench->named_suites & suite_bit(suite) : takes_type(bench, suite))
            run_suite(*bench, suite);
}

static void write_results(const struct bench *bench)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/bench/results.json", bench->build);
    if (json_dump_file(bench->results, path, JSON_INDENT(1) | JSON_REAL_PRECISION(4)) != 0)
        die("cannot write %s: %m", path);
    printf("\nThe same as JSON: %s\n", path);
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    struct bench bench = parse_arguments(argc, argv);
    settle_on_node(&bench);
    bench.results = json_pack("{s:s, s:s, s:s?, s:i, s:i}", "isa", isa_name(bench.isa), "backend",
                              backend_name(bench.backend), "compress", bench.compress, "threads",
                              bench.threads, "pairs", bench.pairs ? bench.pairs : DEFAULT_PAIRS);
    run_suites(&bench);
    write_results(&bench);
    json_decref(bench.results);
    pool_destroy(bench.pool);
    return 0;
}
