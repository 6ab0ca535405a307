/* Samples the daemon's counters, and turns them into rates. */
#include "client/ctl/top/activity.h"

#include <stdlib.h>

static void sample_destroy(struct sample *sample)
{
    json_decref(sample->status);
    json_decref(sample->traffic);
    json_decref(sample->clients);
    json_decref(sample->weights);
}

/* The PID is not enough: in a container, every run may have the same one. */
static bool is_same_run(const json_t *status, const json_t *other)
{
    return number_field(status, "pid") == number_field(other, "pid") &&
           number_field(status, "started_unix_ms") == number_field(other, "started_unix_ms");
}

/* The library reconnects unseen, so only a second status shows that one run gave every report. */
static bool sample_take(struct sample *sample, amxgemm_client *client, struct problem *problem)
{
    json_t *again = NULL;
    bool taken =
        (sample->status = query_status(client, problem)) &&
        (sample->traffic = query_metrics(client, problem)) &&
        (sample->clients = query_pages(client, WIRE_CLIENTS, "clients", problem)) &&
        (sample->weights = query_pages(client, WIRE_LIST, "weights", problem)) &&
        (again = query_status(client, problem)) &&
        (is_same_run(sample->status, again) || PROBLEM(problem, "the daemon is restarting"));
    json_decref(again);
    return taken;
}

/* A counter that was not there before, or has fallen, has started from 0 in between. */
static double growth(const json_t *before, const json_t *now, const char *key)
{
    json_int_t first = number_field(before, key);
    json_int_t last = number_field(now, key);
    return (double)(last >= first ? last - first : last);
}

static double ratio(double amount, double whole)
{
    return whole > 0 ? amount / whole : 0;
}

static double total(json_t *counts)
{
    double sum = 0;
    const char *key;
    size_t index;
    const json_t *count;
    json_object_foreach (counts, key, count)
        sum += json_number_value(count);
    json_array_foreach (counts, index, count)
        sum += json_number_value(count);
    return sum;
}

/* Of an object or an array of counters. */
static double total_growth(const json_t *before, const json_t *now, const char *key)
{
    return total(json_object_get(now, key)) - total(json_object_get(before, key));
}

struct observations {
    double count, sum;
};

static struct observations observed(const struct sample *before, const struct sample *now,
                                    const char *histogram)
{
    const json_t *first = json_object_get(before->traffic, histogram);
    const json_t *last = json_object_get(now->traffic, histogram);
    return (struct observations){total_growth(first, last, "counts"), growth(first, last, "sum")};
}

static void measure_daemon(struct activity *activity, const struct sample *before, double seconds)
{
    const struct sample *now = &activity->sample;
    double ops = growth(before->status, now->status, "ops");
    struct observations queue = observed(before, now, "queue_ns");
    struct observations rows = observed(before, now, "pass_rows");
    activity->pool_share = ratio(observed(before, now, "compute_ns").sum / 1e9, seconds);
    activity->ops_per_second = ratio(ops, seconds);
    activity->errors_per_second =
        ratio(total_growth(before->traffic, now->traffic, "errors"), seconds);
    activity->merged_share = ratio(growth(before->status, now->status, "merged_ops"), ops);
    activity->rows_per_gemm = ratio(rows.sum, rows.count);
    activity->queue_seconds = ratio(queue.sum / 1e9, queue.count);
}

struct key {
    char text[32];
};

/* A weight's ID is text, and a client's is a number. */
static struct key key_of(const json_t *subject)
{
    struct key key = {0};
    json_dumpb(json_object_get(subject, "id"), key.text, sizeof key.text - 1, JSON_ENCODE_ANY);
    return key;
}

static json_t *index_by_id(const json_t *subjects)
{
    json_t *index = json_object();
    size_t position;
    json_t *subject;
    json_array_foreach (subjects, position, subject) {
        if (json_object_set_nocheck(index, key_of(subject).text, subject) != 0) {
            json_decref(index);
            return NULL;
        }
    }
    return index;
}

/* Equals keep the daemon's order, so that idle rows stand still. */
static int busiest_first(const void *left, const void *right)
{
    const struct usage *a = left, *b = right;
    if (a->pool_share != b->pool_share)
        return a->pool_share > b->pool_share ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static bool rank(struct ranking *ranking, const json_t *before, const json_t *now, double seconds,
                 struct problem *problem)
{
    ranking->count = json_array_size(now);
    if (ranking->count == 0)
        return true;
    ranking->items = calloc(ranking->count, sizeof *ranking->items);
    json_t *earlier = ranking->items ? index_by_id(before) : NULL;
    if (!earlier)
        return OUT_OF_MEMORY(problem);

    for (size_t position = 0; position < ranking->count; position++) {
        const json_t *last = json_array_get(now, position);
        const json_t *first = json_object_get(earlier, key_of(last).text);
        ranking->items[position] = (struct usage){
            .subject = last,
            .position = position,
            .pool_share = ratio(growth(first, last, "compute_ns") / 1e9, seconds),
            .ops_per_second = ratio(growth(first, last, "ops"), seconds),
            .rows_per_second = ratio(growth(first, last, "rows"), seconds),
        };
    }
    json_decref(earlier);
    qsort(ranking->items, ranking->count, sizeof *ranking->items, busiest_first);
    return true;
}

static bool measure(struct activity *activity, const struct activity *last, struct problem *problem)
{
    /* A new run is measured from its start, when its clock and all its counters were 0. */
    static const struct sample start;
    const struct sample *now = &activity->sample;
    const struct sample *before = last->sample.status ? &last->sample : now;
    activity->has_rates = before != now;
    activity->restarts = last->restarts;
    if (!is_same_run(before->status, now->status)) {
        before = &start;
        activity->restarts++;
    }

    double seconds = growth(before->status, now->status, "uptime_ms") / 1e3;
    measure_daemon(activity, before, seconds);
    return rank(&activity->clients, before->clients, now->clients, seconds, problem) &&
           rank(&activity->weights, before->weights, now->weights, seconds, problem);
}

bool activity_update(struct activity *activity, amxgemm_client *client, struct problem *problem)
{
    struct activity next = {0};
    if (!sample_take(&next.sample, client, problem) || !measure(&next, activity, problem)) {
        activity_destroy(&next);
        return false;
    }
    activity_destroy(activity);
    *activity = next;
    return true;
}

void activity_destroy(struct activity *activity)
{
    sample_destroy(&activity->sample);
    free(activity->clients.items);
    free(activity->weights.items);
}
