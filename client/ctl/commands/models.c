/* amxgemmctl models, show and ready: what models there are, and what is in one. */
#include "client/ctl/query.h"
#include "client/ctl/table.h"
#include "client/ctl/terminal.h"
#include "proto/dtype.h"

#include <inttypes.h>

/* ---- models ---------------------------------------------------------------------------------- */

static void print_model(const json_t *model, int name_columns, int prefix_columns)
{
    terminal_cell(text_field(model, "name", "?"), name_columns);
    terminal_cell(table_text(model, "prefix", "-"), prefix_columns);
    printf("%7lld  %7lld  %10s  %10s  %5lld  ", number_field(model, "entries"),
           number_field(model, "weights"), terminal_size(number_field(model, "bytes")).text,
           terminal_size(number_field(model, "shared_bytes")).text, number_field(model, "owner"));
    terminal_cell(text_field(model, "version", "(dropped)"), TABLE_ID_COLUMNS);
    printf("%4lld  ", number_field(model, "holders"));
    table_print_flags(model, (const char *[]){"older_versions", "public", "transient", "damaged",
                                              "unloaded", NULL});
}

static void print_models(json_t *models)
{
    const int name_columns = table_columns(models, "NAME", "name", "?");
    const int prefix_columns = table_columns(models, "PREFIX", "prefix", "-");
    if (json_array_size(models) > 0)
        printf("%-*s  %-*s  %7s  %7s  %10s  %10s  %5s  %-*s  %4s  %s\n", name_columns, "NAME",
               prefix_columns, "PREFIX", "ENTRIES", "WEIGHTS", "SIZE", "SHARED", "OWNER",
               TABLE_ID_COLUMNS, "VERSION", "OPEN", "FLAGS");
    size_t index, count = 0;
    const json_t *model;
    json_array_foreach (models, index, model) {
        count += text_field(model, "version", NULL) != NULL;
        print_model(model, name_columns, prefix_columns);
    }
    printf("%zu model%s\n", count, plural(count));
}

bool command_models(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_models(client, problem), print_models, options, problem);
}

/* ---- show ------------------------------------------------------------------------------------ */

static json_t *hexadecimal(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

static bool describe_weight(json_t *object, amxgemm_client *client, const amxgemm_entry *entry,
                            struct problem *problem)
{
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    if (!succeeded(amxgemm_describe(client, entry->weight, &weight), problem))
        return PROBLEM_IN(problem, entry->name);
    json_t *fields = json_pack("{s:s, s:s}", "layout", entry->layout == AMXGEMM_KN ? "kn" : "nk",
                               "dtype", dtype_name(weight.dtype));
    const bool is_described = json_object_update(object, fields) == 0 || OUT_OF_MEMORY(problem);
    json_decref(fields);
    return is_described;
}

static bool describe_entry(json_t *entries, amxgemm_client *client, const amxgemm_entry *entry,
                           struct problem *problem)
{
    static const char *const kinds[] = {[AMXGEMM_ENTRY_WEIGHT] = "weight",
                                        [AMXGEMM_ENTRY_TENSOR] = "tensor",
                                        [AMXGEMM_ENTRY_METADATA] = "metadata"};
    json_t *shape = json_array();
    for (int i = 0; i < entry->rank; i++)
        json_array_append_new(shape, json_integer(entry->shape[i]));
    json_t *object = json_pack("{s:s, s:s, s:s, s:o, s:I, s:n, s:n}", "name", entry->name, "kind",
                               kinds[entry->kind], "type", entry->type, "shape", shape, "bytes",
                               (json_int_t)entry->bytes, "layout", "dtype");
    if (json_array_append_new(entries, object) != 0)
        return OUT_OF_MEMORY(problem);
    return entry->kind != AMXGEMM_ENTRY_WEIGHT || describe_weight(object, client, entry, problem);
}

static json_t *describe_model(amxgemm_client *client, const amxgemm_model *model,
                              struct problem *problem)
{
    amxgemm_model_info info = amxgemm_model_info_init();
    amxgemm_model_describe(model, &info);
    json_t *report = json_pack("{s:s, s:s, s:o, s:I, s:b, s:b, s:I, s:[]}", "name", info.name,
                               "prefix", info.prefix, "version", hexadecimal(info.version), "owner",
                               (json_int_t)info.owner, "public", (info.flags & AMXGEMM_PUBLIC) != 0,
                               "transient", (info.flags & AMXGEMM_TRANSIENT) != 0, "bytes",
                               (json_int_t)info.bytes, "entries");
    bool is_described = report || OUT_OF_MEMORY(problem);
    for (int64_t i = 0; is_described && i < info.entries; i++) {
        amxgemm_entry entry = amxgemm_entry_init();
        is_described = succeeded(amxgemm_model_entry(model, i, &entry), problem) &&
                       describe_entry(json_object_get(report, "entries"), client, &entry, problem);
    }
    if (is_described)
        return report;
    json_decref(report);
    return NULL;
}

static void print_entry(const json_t *entry, int name_columns, int type_columns)
{
    terminal_cell(text_field(entry, "name", "?"), name_columns);
    printf("%-8s  ", text_field(entry, "kind", "?"));
    terminal_cell(table_text(entry, "type", "-"), type_columns);
    printf("%-6s  %-6s  %10s  ", text_field(entry, "dtype", "-"), text_field(entry, "layout", "-"),
           terminal_size(number_field(entry, "bytes")).text);
    const json_t *shape = json_object_get(entry, "shape");
    for (size_t i = 0; i < json_array_size(shape); i++)
        printf("%s%lld", i > 0 ? " x " : "", json_integer_value(json_array_get(shape, i)));
    puts(json_array_size(shape) > 0 ? "" : "-");
}

static void print_entries(json_t *report)
{
    const json_t *entries = json_object_get(report, "entries");
    const size_t count = json_array_size(entries);
    const int name_columns = table_columns(entries, "NAME", "name", "?");
    const int type_columns = table_columns(entries, "TYPE", "type", "-");
    printf("%-*s  %-8s  %-*s  %-6s  %-6s  %10s  %s\n", name_columns, "NAME", "KIND", type_columns,
           "TYPE", "STORED", "LAYOUT", "SIZE", "SHAPE");
    for (size_t i = 0; i < count; i++)
        print_entry(json_array_get(entries, i), name_columns, type_columns);
    terminal_line(stdout, "%zu entr%s, %s; version %s%s; prefix \"%s\"", count,
                  count == 1 ? "y" : "ies", terminal_size(number_field(report, "bytes")).text,
                  text_field(report, "version", "?"),
                  flag_field(report, "public") ? ", public" : "", text_field(report, "prefix", ""));
}

bool command_show(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    amxgemm_model *model;
    if (!succeeded(amxgemm_model_open(client, options->operands.items[0], 0, &model), problem))
        return false;
    json_t *report = describe_model(client, model, problem);
    amxgemm_model_close(model);
    return query_show(report, print_entries, options, problem);
}

/* ---- ready ----------------------------------------------------------------------------------- */

/* To open a model is the test that a client will make: one that is damaged is listed, but fails. */
bool command_ready(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    for (size_t i = 0; i < options->operands.count; i++) {
        amxgemm_model *model;
        if (!succeeded(amxgemm_model_open(client, options->operands.items[i], 0, &model), problem))
            return false;
        amxgemm_model_close(model);
    }
    return true;
}
