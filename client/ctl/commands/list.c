/* amxgemmctl list. */
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

enum {
    ID_COLUMNS = 16,
    MAX_NAME_COLUMNS = 72 /* a longer name pushes only its own row aside */
};

static const char *name_of(const json_t *weight)
{
    return text_field(weight, "name", "(unnamed)");
}

static int name_columns(const json_t *weights)
{
    int columns = terminal_width("NAME");
    size_t index;
    const json_t *weight;
    json_array_foreach (weights, index, weight) {
        int width = terminal_width(name_of(weight));
        if (width > columns && width <= MAX_NAME_COLUMNS)
            columns = width;
    }
    return columns;
}

static void print_flags(const json_t *weight)
{
    const char *separator = "";
    for (const char **flag = (const char *[]){"public", "transient", "damaged", NULL}; *flag;
         flag++) {
        if (flag_field(weight, *flag)) {
            printf("%s%s", separator, *flag);
            separator = ",";
        }
    }
    puts(*separator ? "" : "-");
}

static void print_group_size(const json_t *weight)
{
    json_int_t size = number_field(weight, "group_size");
    if (size > 0)
        printf("%5lld  ", size);
    else
        printf("%5s  ", "-");
}

static void print_weight(const json_t *weight, int columns)
{
    terminal_cell(name_of(weight), columns);
    terminal_cell(text_field(weight, "dtype", "?"), terminal_width("TYPE"));
    print_group_size(weight);
    printf("%7lld  %7lld  %10s  %5lld  ", number_field(weight, "n"), number_field(weight, "k"),
           terminal_size(number_field(weight, "packed_bytes")).text, number_field(weight, "owner"));
    terminal_cell(text_field(weight, "id", "?"), ID_COLUMNS);
    printf("%6s  %6s  %8s  ", terminal_amount((double)number_field(weight, "ops")).text,
           terminal_amount((double)number_field(weight, "rows")).text,
           terminal_duration((double)number_field(weight, "compute_ns") / 1e9).text);
    print_flags(weight);
}

static void print_weights(json_t *weights)
{
    size_t count = json_array_size(weights);
    int columns = name_columns(weights);
    if (count > 0)
        printf("%-*s  %-4s  %5s  %7s  %7s  %10s  %5s  %-*s  %6s  %6s  %8s  %s\n", columns, "NAME",
               "TYPE", "GROUP", "N", "K", "SIZE", "OWNER", ID_COLUMNS, "ID", "OPS", "ROWS", "TIME",
               "FLAGS");

    int64_t total_bytes = 0;
    size_t index;
    const json_t *weight;
    json_array_foreach (weights, index, weight) {
        total_bytes += number_field(weight, "packed_bytes");
        print_weight(weight, columns);
    }
    printf("%zu weight%s, %s\n", count, plural(count), terminal_size(total_bytes).text);
}

bool command_list(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_pages(client, WIRE_LIST, "weights", problem), print_weights, options,
                      problem);
}
