/* amxgemmctl doctor: runs every check, prints the findings, and fails if one is a problem. */
#include "client/ctl/doctor/checks.h"
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

#include <stdarg.h>

enum {
    INDENT = sizeof "problem  huge pages  " - 1,
    LINE_COLUMNS = 80
};

static const char *const verdict_names[] = {
    [VERDICT_OK] = "ok", [VERDICT_NOTE] = "note", [VERDICT_PROBLEM] = "problem"};

/* JSON holds only UTF-8, and a path need not be that. */
__attribute__((format(printf, 1, 0))) static json_t *sentence(const char *format, va_list arguments)
{
    char text[PROBLEM_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    json_t *string = json_string(text);
    if (string)
        return string;
    for (char *at = text; *at; at++)
        if (terminal_safe_bytes((char[]){*at, '\0'}) == 0)
            *at = '?';
    return json_string(text);
}

void finding_add(const struct check *check, enum verdict verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(check->findings, json_pack("{s:s, s:s, s:o, s:[]}", "check", check->name,
                                                     "verdict", verdict_names[verdict], "finding",
                                                     sentence(format, arguments), "advice"));
    va_end(arguments);
}

void finding_advise(const struct check *check, const char *format, ...)
{
    const json_t *latest = json_array_get(check->findings, json_array_size(check->findings) - 1);
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(json_object_get(latest, "advice"), sentence(format, arguments));
    va_end(arguments);
}

static size_t findings_count(const json_t *findings, enum verdict verdict)
{
    size_t count = 0;
    size_t index;
    const json_t *finding;
    json_array_foreach (findings, index, finding)
        count += strcmp(text_field(finding, "verdict", ""), verdict_names[verdict]) == 0;
    return count;
}

static int word_bytes(const char *text)
{
    int bytes = 0;
    for (bool in_command = false; text[bytes] && (text[bytes] != ' ' || in_command); bytes++)
        in_command ^= text[bytes] == '`';
    return bytes;
}

/* The cursor is at the indent. */
static void print_paragraph(const char *text)
{
    for (int column = INDENT; *text; text += *text == ' ') {
        char word[PROBLEM_BYTES];
        text += snprintf(word, sizeof word, "%.*s", word_bytes(text), text);
        int width = terminal_width(word);
        if (column > INDENT && column + 1 + width > LINE_COLUMNS) {
            printf("\n%*s", INDENT, "");
            column = INDENT;
        } else if (column > INDENT) {
            putchar(' ');
            column++;
        }
        terminal_print(stdout, word);
        column += width;
    }
    putchar('\n');
}

static void findings_print(json_t *findings)
{
    size_t index;
    const json_t *finding;
    json_array_foreach (findings, index, finding) {
        printf("%-9s%-12s", text_field(finding, "verdict", ""), text_field(finding, "check", ""));
        print_paragraph(text_field(finding, "finding", ""));
        const json_t *advice = json_object_get(finding, "advice");
        for (size_t i = 0; i < json_array_size(advice); i++) {
            printf("%*s", INDENT, "- ");
            print_paragraph(json_string_value(json_array_get(advice, i)));
        }
    }
}

static void diagnose_daemon(const struct check *check, const struct symptoms *symptoms)
{
    const json_t *status = symptoms->status;
    const char *version = text_field(status, "version", "?");
    bool is_ours = strcmp(version, AMXGEMM_VERSION_TEXT) == 0;
    finding_add(check, is_ours ? VERDICT_OK : VERDICT_NOTE, "amxgemmd %s answers: pid %lld, up %s",
                version, number_field(status, "pid"),
                terminal_duration((double)number_field(status, "uptime_ms") / 1e3).text);
    if (!is_ours)
        finding_advise(check, "This amxgemmctl is version " AMXGEMM_VERSION_TEXT
                              ". After an upgrade, restart the daemon.");
}

static const struct {
    const char *name;
    diagnose_function *diagnose;
} checks[] = {
    {"daemon", diagnose_daemon},         {"AMX", diagnose_amx},
    {"huge pages", diagnose_huge_pages}, {"NUMA", diagnose_numa},
    {"restarts", diagnose_keeping},      {"state", diagnose_state_folder},
    {"weights", diagnose_damage},        {"models", diagnose_models},
    {"memory", diagnose_memory},         {"users", diagnose_user_limits},
};

static void examine(amxgemm_client *client, const struct check *daemon)
{
    struct problem problem;
    struct symptoms symptoms = {0};
    if ((symptoms.status = query_status(client, &problem)) &&
        (symptoms.weights = query_pages(client, WIRE_LIST, "weights", &problem)) &&
        (symptoms.models = query_models(client, &problem)) &&
        (symptoms.clients = query_pages(client, WIRE_CLIENTS, "clients", &problem))) {
        for (size_t i = 0; i < sizeof checks / sizeof *checks; i++)
            checks[i].diagnose(&(struct check){checks[i].name, daemon->findings}, &symptoms);
    } else {
        finding_add(daemon, VERDICT_PROBLEM, "it gives no report: %s", problem.text);
        finding_advise(daemon, "If it is older than amxgemmctl, restart it. Otherwise read its "
                               "log: `journalctl -u 'amxgemmd@*'`");
    }
    json_decref(symptoms.status);
    json_decref(symptoms.weights);
    json_decref(symptoms.models);
    json_decref(symptoms.clients);
}

bool command_doctor(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    struct check daemon = {"daemon", json_array()};
    if (!daemon.findings)
        return OUT_OF_MEMORY(problem);
    amxgemm_status status = amxgemm_connect(options->socket, NULL, &client);
    if (status == AMXGEMM_OK)
        examine(client, &daemon);
    else
        diagnose_connection(&daemon, options->socket, status);
    amxgemm_disconnect(client);

    size_t problems = findings_count(daemon.findings, VERDICT_PROBLEM);
    return query_show(daemon.findings, findings_print, options, problem) &&
           (problems == 0 || PROBLEM(problem, "found %zu problem%s", problems, plural(problems)));
}
