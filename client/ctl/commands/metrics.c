/* amxgemmctl metrics: the daemon's figures, for Prometheus. */
#include "client/ctl/files.h"
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

#include <inttypes.h>
#include <stdint.h>
#include <stdio.h>

/* ---- The text format, version 0.0.4 ---------------------------------------------------------- */

/* How many of a number make one of its base unit. Whole numbers are printed exactly this way. */
enum scale {
    ONES = 1,
    THOUSANDTHS = 1000,
    MILLIONTHS = 1000 * 1000,
    BILLIONTHS = 1000 * 1000 * 1000,
};

enum family_type {
    COUNTER,
    GAUGE,
    HISTOGRAM
};

struct family {
    const char *name; /* without the daemon's prefix */
    enum family_type type;
    enum scale scale;
    const char *help; /* with no backslash or newline */
};

/* Lists of these end with a NULL name. A value may be any text. */
struct label {
    const char *name, *value;
};

struct exposition {
    FILE *stream;
    /* On every series, so that one collector can take the files of all of a server's daemons. */
    int numa_node;
};

struct decimal {
    char text[sizeof "18446744073709551615.000000000"];
};

#define PREFIX "amxgemmd_"

static const char *const type_names[] = {
    [COUNTER] = "counter", [GAUGE] = "gauge", [HISTOGRAM] = "histogram"};

/* Must come once, before the family's samples. */
static void prometheus_begin(const struct exposition *out, const struct family *family)
{
    fprintf(out->stream, "# HELP " PREFIX "%s %s\n", family->name, family->help);
    fprintf(out->stream, "# TYPE " PREFIX "%s %s\n", family->name, type_names[family->type]);
}

/* The format escapes three characters, and would pass other controls on to terminals and
 * dashboards. So those become the text \xNN, as they do in `list`. */
static void print_label_value(FILE *stream, const char *text)
{
    while (*text) {
        int bytes = terminal_safe_bytes(text);
        if (*text == '\n')
            fputs("\\n", stream);
        else if (*text == '"' || *text == '\\')
            fprintf(stream, "\\%c", *text);
        else if (bytes == 0)
            fprintf(stream, "\\\\x%02x", (unsigned char)*text);
        else
            fwrite(text, 1, bytes, stream);
        text += bytes ? bytes : 1;
    }
}

/* `suffix` is for a histogram's parts, and otherwise empty. `labels` may be NULL. */
static void prometheus_sample(const struct exposition *out, const struct family *family,
                              const char *suffix, const struct label *labels, const char *value)
{
    fprintf(out->stream, PREFIX "%s%s{numa_node=\"%d\"", family->name, suffix, out->numa_node);
    for (; labels && labels->name; labels++) {
        fprintf(out->stream, ",%s=\"", labels->name);
        print_label_value(out->stream, labels->value);
        fputc('"', out->stream);
    }
    fprintf(out->stream, "} %s\n", value);
}

static struct decimal prometheus_number(uint64_t number, enum scale scale)
{
    struct decimal decimal = {0};
    char *end = decimal.text + sprintf(decimal.text, "%" PRIu64, number / scale);
    uint64_t rest = number % scale;
    if (rest > 0)
        *end++ = '.';
    for (; rest > 0; rest = rest * 10 % scale)
        *end++ = (char)('0' + rest * 10 / scale);
    return decimal;
}

/* ---- Which figure becomes which metric ------------------------------------------------------- */

/* Tables of these end with a NULL field. */
struct metric {
    const char *field; /* in the daemon's report */
    struct family family;
};

static const struct metric of_status[] = {
    {"started_unix_ms",
     {"start_time_seconds", GAUGE, THOUSANDTHS, "When the daemon started, in Unix time."}},
    {"threads", {"threads", GAUGE, ONES, "Worker threads."}},
    {"numa_misplaced_bytes",
     {"numa_misplaced_bytes", GAUGE, ONES,
      "Of the weights, what is not on the NUMA node that reads it."}},
    {"numa_bound", {"numa_bound", GAUGE, ONES, "1 if memory is bound to the NUMA node."}},
    {"clients", {"clients", GAUGE, ONES, "Open connections, including the one that asks."}},
    {"ring_requests", {"ring_requests_total", COUNTER, ONES, "Lists of ops that came by a ring."}},
    {"ops", {"ops_total", COUNTER, ONES, "Ops started."}},
    {"merged_ops", {"merged_ops_total", COUNTER, ONES, "Ops that joined another op's GEMM."}},
    {"passes", {"passes_total", COUNTER, ONES, "Passes started."}},
    {"pauses", {"pauses_total", COUNTER, ONES, "Times that a pass paused for another client."}},
    {"weights", {"weights", GAUGE, ONES, "Weights of all users."}},
    {"models", {"models", GAUGE, ONES, "Models of all users."}},
    {"packings", {"packings_total", COUNTER, ONES, "Weights packed."}},
    {"keeping",
     {"keeping", GAUGE, ONES, "1 if a service manager keeps named weights over restarts."}},
    {"kept_weights", {"kept_weights", GAUGE, ONES, "Weights taken over at the start."}},
    {"foreign_weights",
     {"foreign_weights", GAUGE, ONES, "Kept weights in another version's format."}},
    {"unchecked_weights", {"unchecked_weights", GAUGE, ONES, "Kept weights still to be checked."}},
    {"damaged_weights", {"damaged_weights_total", COUNTER, ONES, "Kept weights found damaged."}},
    {"state_bytes", {"state_bytes", GAUGE, ONES, "The size of the state folder's files."}},
    {"unsaved_weights",
     {"unsaved_weights", GAUGE, ONES,
      "Weights that belong in the state folder, and are not in it."}},
    {"unloaded_weights",
     {"unloaded_weights", GAUGE, ONES, "Weights in the state folder that memory has no room for."}},
    {"state_errors", {"state_errors_total", COUNTER, ONES, "Failures of the state folder."}},
    {"resident_bytes", {"resident_memory_bytes", GAUGE, ONES, "The daemon's resident memory."}},
    {"packed_bytes", {"packed_bytes", GAUGE, ONES, "Memory of packed weights."}},
    {"deduplicated_bytes",
     {"deduplicated_bytes", GAUGE, ONES, "Memory saved by storing equal content once."}},
    {"memory_limit", {"packed_limit_bytes", GAUGE, ONES, "The limit on memory of packed weights."}},
    {"huge_bytes",
     {"huge_page_bytes", GAUGE, ONES, "Memory of packed weights that is in huge pages."}},
    {"huge_eligible_bytes",
     {"huge_page_eligible_bytes", GAUGE, ONES, "Memory for which huge pages were asked."}},
    {"shared_blocks", {"shared_blocks", GAUGE, ONES, "Clients' blocks and rings that are mapped."}},
    {"shared_bytes", {"shared_bytes", GAUGE, ONES, "Memory of clients' blocks and rings."}},
    {"shared_limit",
     {"shared_limit_bytes", GAUGE, ONES, "The limit on clients' blocks and rings."}},
    {"budget_bytes", {"budget_bytes", GAUGE, ONES, "The memory that the daemon must stay within."}},
    {"budget_reserved_bytes",
     {"budget_reserved_bytes", GAUGE, ONES, "Of that, the daemon's own and the spare."}},
    {"budget_others_bytes", {"budget_others_bytes", GAUGE, ONES, "Of that, other programs'."}},
    {"budget_weights_bytes", {"budget_weights_bytes", GAUGE, ONES, "Of that, the weights'."}},
    {"budget_work_bytes",
     {"budget_work_bytes", GAUGE, ONES, "Of that, for connections, blocks, ops and holds."}},
    {"holds", {"holds", GAUGE, ONES, "Holds, as the limit of that name counts them."}},
    {0},
};

static const struct metric requests = {"requests",
                                       {"requests_total", COUNTER, ONES, "Requests, by type."}};
static const struct metric errors = {
    "errors", {"errors_total", COUNTER, ONES, "Failed requests, by status."}};

static const struct metric histograms[] = {
    {"queue_ns", {"queue_seconds", HISTOGRAM, BILLIONTHS, "A request's wait for its first turn."}},
    {"compute_ns", {"compute_seconds", HISTOGRAM, BILLIONTHS, "The length of a turn of the pool."}},
    {"pass_rows", {"pass_rows", HISTOGRAM, ONES, "Rows in each GEMM of a pass, after merging."}},
    {0},
};

static const struct metric of_weight[] = {
    {"packed_bytes", {"weight_packed_bytes", GAUGE, ONES, "A weight's memory."}},
    {"damaged", {"weight_damaged", GAUGE, ONES, "1 if a weight is damaged, and so is not served."}},
    {"ops", {"weight_ops_total", COUNTER, ONES, "Ops on a weight."}},
    {"rows", {"weight_rows_total", COUNTER, ONES, "Rows multiplied by a weight."}},
    {"compute_ns",
     {"weight_compute_seconds_total", COUNTER, BILLIONTHS, "The pool's time on a weight."}},
    {0},
};

static const struct metric of_model[] = {
    {"bytes", {"model_bytes", GAUGE, ONES, "The stored size of a model's current version."}},
    {"shared_bytes", {"model_shared_bytes", GAUGE, ONES, "Of that, what others have too."}},
    {"holders", {"model_holders", GAUGE, ONES, "Connections that have that version open."}},
    {"older_versions", {"model_older_versions", GAUGE, ONES, "Its other versions that are open."}},
    {"damaged", {"model_damaged", GAUGE, ONES, "1 if a model is damaged, and so is not served."}},
    {0},
};

static void print_value(const struct exposition *out, const struct family *family,
                        const struct label *labels, const json_t *value)
{
    json_int_t number = json_is_true(value) ? 1 : json_integer_value(value);
    prometheus_sample(out, family, "", labels, prometheus_number(number, family->scale).text);
}

static void print_info(const struct exposition *out, const json_t *status)
{
    static const struct family info = {"info", GAUGE, ONES,
                                       "The daemon's version, and what computes."};
    const struct label labels[] = {
        {"version", text_field(status, "version", "")},
        {"isa", text_field(status, "isa", "")},
        {"backend", text_field(status, "backend", "")},
        {0},
    };
    prometheus_begin(out, &info);
    prometheus_sample(out, &info, "", labels, "1");
}

/* With nothing eligible there is no sample, since neither 0 nor 1 would be true. */
static void print_huge_page_share(const struct exposition *out, const json_t *status)
{
    static const struct family share = {"huge_page_ratio", GAUGE, MILLIONTHS,
                                        "The share of eligible memory that is in huge pages."};
    double eligible = (double)number_field(status, "huge_eligible_bytes");
    if (eligible == 0)
        return;
    double parts = (double)number_field(status, "huge_bytes") / eligible * share.scale;
    prometheus_begin(out, &share);
    prometheus_sample(out, &share, "", NULL, prometheus_number((uint64_t)parts, share.scale).text);
}

static void print_status(const struct exposition *out, const json_t *status)
{
    print_info(out, status);
    for (const struct metric *metric = of_status; metric->field; metric++) {
        prometheus_begin(out, &metric->family);
        print_value(out, &metric->family, NULL, json_object_get(status, metric->field));
    }
    print_huge_page_share(out, status);
}

static void print_breakdown(const struct exposition *out, const struct metric *metric,
                            const char *label, const json_t *report)
{
    prometheus_begin(out, &metric->family);
    json_t *counts = json_object_get(report, metric->field);
    const char *key;
    const json_t *count;
    json_object_foreach (counts, key, count)
        print_value(out, &metric->family, (const struct label[]){{label, key}, {0}}, count);
}

/* The daemon counts each bucket apart; in Prometheus, one includes all those below it. */
static void print_histogram(const struct exposition *out, const struct family *family,
                            const json_t *histogram)
{
    prometheus_begin(out, family);
    const json_t *bounds = json_object_get(histogram, "bounds");
    const json_t *counts = json_object_get(histogram, "counts");
    uint64_t total = 0;
    for (size_t i = 0; i <= json_array_size(bounds); i++) {
        const json_t *bound = json_array_get(bounds, i);
        struct decimal limit = prometheus_number(json_integer_value(bound), family->scale);
        const struct label labels[] = {{"le", bound ? limit.text : "+Inf"}, {0}};
        total += json_integer_value(json_array_get(counts, i));
        prometheus_sample(out, family, "_bucket", labels, prometheus_number(total, ONES).text);
    }
    struct decimal sum = prometheus_number(number_field(histogram, "sum"), family->scale);
    prometheus_sample(out, family, "_sum", NULL, sum.text);
    prometheus_sample(out, family, "_count", NULL, prometheus_number(total, ONES).text);
}

static void print_traffic(const struct exposition *out, const json_t *traffic)
{
    print_breakdown(out, &requests, "type", traffic);
    print_breakdown(out, &errors, "status", traffic);
    for (const struct metric *metric = histograms; metric->field; metric++)
        print_histogram(out, &metric->family, json_object_get(traffic, metric->field));
}

/* Only the ID keeps series apart: a name may be missing, or be both public and private. */
static void print_weights(const struct exposition *out, const json_t *weights)
{
    for (const struct metric *metric = of_weight; metric->field; metric++) {
        prometheus_begin(out, &metric->family);
        size_t index;
        const json_t *weight;
        json_array_foreach (weights, index, weight) {
            struct decimal owner = prometheus_number(number_field(weight, "owner"), ONES);
            const struct label labels[] = {
                {"id", text_field(weight, "id", "")},
                {"owner", owner.text},
                {"name", text_field(weight, "name", "")},
                {0},
            };
            print_value(out, &metric->family, labels, json_object_get(weight, metric->field));
        }
    }
}

/* The version is no label, so that a model's series go on when it is replaced. */
static void print_models(const struct exposition *out, const json_t *models)
{
    for (const struct metric *metric = of_model; metric->field; metric++) {
        prometheus_begin(out, &metric->family);
        size_t index;
        const json_t *model;
        json_array_foreach (models, index, model) {
            struct decimal owner = prometheus_number(number_field(model, "owner"), ONES);
            const struct label labels[] = {
                {"owner", owner.text},
                {"public", flag_field(model, "public") ? "1" : "0"},
                {"name", text_field(model, "name", "")},
                {0},
            };
            print_value(out, &metric->family, labels, json_object_get(model, metric->field));
        }
    }
}

struct reports {
    json_t *status, *traffic, *models;
    json_t *weights; /* NULL unless they were asked for */
};

static void print_reports(FILE *stream, const struct reports *reports)
{
    struct exposition out = {stream, (int)number_field(reports->status, "numa_node")};
    print_status(&out, reports->status);
    print_traffic(&out, reports->traffic);
    if (json_array_size(reports->models) > 0)
        print_models(&out, reports->models);
    if (reports->weights)
        print_weights(&out, reports->weights);
}

static bool write_reports(const char *path, const struct reports *reports, struct problem *problem)
{
    if (!path) {
        print_reports(stdout, reports);
        return true;
    }
    struct output_file file;
    if (!output_file_open(&file, path, problem))
        return PROBLEM_IN(problem, path);
    print_reports(file.stream, reports);
    return output_file_finish(&file, problem) || PROBLEM_IN(problem, path);
}

bool command_metrics(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    struct reports reports = {0};
    bool written = (reports.status = query_status(client, problem)) &&
                   (reports.traffic = query_metrics(client, problem)) &&
                   (reports.models = query_models(client, problem)) &&
                   (!options->per_weight ||
                    (reports.weights = query_pages(client, WIRE_LIST, "weights", problem))) &&
                   write_reports(options->output, &reports, problem);
    json_decref(reports.status);
    json_decref(reports.traffic);
    json_decref(reports.models);
    json_decref(reports.weights);
    return written;
}
