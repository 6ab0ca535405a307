/* Measures columns, and prints flags. */
#include "client/ctl/table.h"

#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

enum {
    MAX_COLUMNS = 72
};

const char *table_text(const json_t *row, const char *key, const char *otherwise)
{
    const char *text = text_field(row, key, "");
    return text[0] ? text : otherwise;
}

int table_columns(const json_t *rows, const char *heading, const char *key, const char *otherwise)
{
    int columns = terminal_width(heading);
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row) {
        int width = terminal_width(table_text(row, key, otherwise));
        if (width > columns && width <= MAX_COLUMNS)
            columns = width;
    }
    return columns;
}

void table_print_flags(const json_t *row, const char *const *keys)
{
    const char *separator = "";
    for (; *keys; keys++) {
        if (number_field(row, *keys) > 0)
            printf("%s%s=%lld", separator, *keys, number_field(row, *keys));
        else if (flag_field(row, *keys))
            printf("%s%s", separator, *keys);
        else
            continue;
        separator = ",";
    }
    puts(*separator ? "" : "-");
}
