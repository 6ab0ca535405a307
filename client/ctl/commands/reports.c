/* amxgemmctl status, list and plans: the daemon's reports, as text for people. */
#include "client/ctl/query.h"
#include "client/ctl/table.h"
#include "client/ctl/terminal.h"

#include <fnmatch.h>
#include <time.h>

/* ---- status ---------------------------------------------------------------------------------- */

static void print_time(time_t time)
{
    char text[sizeof "YYYY-MM-DD hh:mm:ss UTC"];
    struct tm parts;
    if (gmtime_r(&time, &parts) && strftime(text, sizeof text, "%F %T UTC", &parts))
        fputs(text, stdout);
}

/* A field's name gives its unit. */
static void print_integer(const char *key, json_int_t number)
{
    if (fnmatch("@(*[-_]bytes|memory_limit|shared_limit)", key, FNM_EXTMATCH) == 0)
        fputs(terminal_size(number).text, stdout);
    else if (fnmatch("*_unix_ms", key, 0) == 0)
        print_time(number / 1000);
    else if (fnmatch("*_ms", key, 0) == 0)
        fputs(terminal_duration((double)number / 1e3).text, stdout);
    else
        printf("%lld", number);
}

static void print_scalar(const char *key, const json_t *value)
{
    if (json_is_string(value))
        terminal_print(stdout, json_string_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", stdout);
    else if (json_is_integer(value))
        print_integer(key, json_integer_value(value));
    else if (json_is_null(value))
        fputs("none", stdout);
    else
        json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

static void print_members(json_t *object)
{
    const char *separator = "";
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        fputs(separator, stdout);
        terminal_print(stdout, key);
        fputs(": ", stdout);
        print_scalar(key, value);
        separator = ", ";
    }
    if (json_object_size(object) == 0)
        fputs("none", stdout);
}

/* Prints whatever fields there are, so that those of a newer daemon show too. */
static void print_status(json_t *status)
{
    const char *key;
    json_t *value;
    int columns = 0;
    json_object_foreach (status, key, value)
        if (terminal_width(key) > columns)
            columns = terminal_width(key);

    json_object_foreach (status, key, value) {
        terminal_cell(key, columns);
        if (json_is_object(value))
            print_members(value);
        else
            print_scalar(key, value);
        putchar('\n');
    }
}

bool command_status(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_status(client, problem), print_status, options, problem);
}

/* ---- list ------------------------------------------------------------------------------------ */

#define UNNAMED "(unnamed)"

static void print_group_size(const json_t *weight)
{
    json_int_t size = number_field(weight, "group_size");
    if (size > 0)
        printf("%5lld  ", size);
    else
        printf("%5s  ", "-");
}

static void print_weight(const json_t *weight, int name_columns, int type_columns)
{
    terminal_cell(table_text(weight, "name", UNNAMED), name_columns);
    terminal_cell(table_text(weight, "dtype", "?"), type_columns);
    print_group_size(weight);
    printf("%7lld  %7lld  %10s  %5lld  ", number_field(weight, "n"), number_field(weight, "k"),
           terminal_size(number_field(weight, "packed_bytes")).text, number_field(weight, "owner"));
    terminal_cell(text_field(weight, "id", "?"), TABLE_ID_COLUMNS);
    printf("%6s  %6s  %8s  ", terminal_amount((double)number_field(weight, "ops")).text,
           terminal_amount((double)number_field(weight, "rows")).text,
           terminal_duration((double)number_field(weight, "compute_ns") / 1e9).text);
    table_print_flags(weight, (const char *[]){"experts", "activation_bits", "public", "transient",
                                               "shared", "damaged", "unloaded", NULL});
}

static void print_weights(json_t *weights)
{
    size_t count = json_array_size(weights);
    int name_columns = table_columns(weights, "NAME", "name", UNNAMED);
    int type_columns = table_columns(weights, "TYPE", "dtype", "?");
    if (count > 0)
        printf("%-*s  %-*s  %5s  %7s  %7s  %10s  %5s  %-*s  %6s  %6s  %8s  %s\n", name_columns,
               "NAME", type_columns, "TYPE", "GROUP", "N", "K", "SIZE", "OWNER", TABLE_ID_COLUMNS,
               "ID", "OPS", "ROWS", "TIME", "FLAGS");

    size_t index;
    const json_t *weight;
    json_array_foreach (weights, index, weight)
        print_weight(weight, name_columns, type_columns);

    json_t *contents = query_distinct_contents(weights);
    int64_t total_bytes = 0;
    json_array_foreach (contents, index, weight)
        total_bytes += number_field(weight, "packed_bytes");
    json_decref(contents);
    printf("%zu weight%s, %s\n", count, plural(count), terminal_size(total_bytes).text);
}

bool command_list(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_pages(client, WIRE_LIST, "weights", problem), print_weights, options,
                      problem);
}

/* ---- plans: for each kind of job, the plan that it runs with, and why ------------------------ */

static void print_candidate(const json_t *candidate)
{
    const char *name = text_field(candidate, "name", "?");
    const char *outcome = text_field(candidate, "outcome", "?");
    json_int_t rounds = number_field(candidate, "rounds");
    if (rounds == 0)
        terminal_line(stdout, "    %-24s %s", name, outcome);
    else
        terminal_line(stdout, "    %-24s %s, at %.2fx the time over %lld round%s", name, outcome,
                      json_number_value(json_object_get(candidate, "relative_time")), rounds,
                      plural(rounds));
}

static void print_kind(const json_t *kind)
{
    const json_t *plan = json_object_get(kind, "plan");
    json_int_t jobs = number_field(kind, "jobs");
    terminal_line(stdout, "%s%s, K %lld, N %lld, M %lld to %lld: %lld job%s on %s",
                  flag_field(kind, "compressed") ? "compressed " : "",
                  text_field(kind, "dtype", "?"), number_field(kind, "k"), number_field(kind, "n"),
                  number_field(kind, "m_from"), number_field(kind, "m_to"), jobs, plural(jobs),
                  text_field(kind, "kernel", "?"));
    printf("  split %lld x %lld x %lld over M, N and K; blocks of %lld x %lld, tiles of %lld rows, "
           "super-blocks of %lld\n",
           number_field(plan, "m_blocks"), number_field(plan, "n_blocks"),
           number_field(plan, "k_parts"), number_field(plan, "block_rows"),
           number_field(plan, "block_columns"), number_field(plan, "tile_rows"),
           number_field(plan, "super_block_k"));
    terminal_line(stdout, "  %s", text_field(kind, "why", "?"));

    const json_t *candidates = json_object_get(kind, "candidates");
    for (size_t index = 1; index < json_array_size(candidates); index++)
        print_candidate(json_array_get(candidates, index));
}

static void print_kinds(json_t *kinds)
{
    size_t index;
    const json_t *kind;
    json_array_foreach (kinds, index, kind)
        print_kind(kind);
    if (json_array_size(kinds) == 0)
        puts("No job has run yet.");
}

bool command_plans(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_pages(client, WIRE_PLANS, "plans", problem), print_kinds, options,
                      problem);
}
