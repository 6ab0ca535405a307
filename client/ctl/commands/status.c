/* amxgemmctl status. */
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

#include <fnmatch.h>
#include <time.h>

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
