/* amxgemmctl top: samples the daemon and draws a summary and two tables, until it is told to stop.
 * Users' text comes last on a line, where it can be cut. */
#include "client/ctl/files.h"
#include "client/ctl/terminal.h"
#include "client/ctl/top/activity.h"
#include "client/ctl/top/screen.h"
#include "client/lib/deadline.h"

/* ---- A frame --------------------------------------------------------------------------------- */

#define USAGE_COLUMNS "%6s %6s %6s"
#define CLIENT_COLUMNS "%s %6s %10s %4s %-6s %5s %7s %s"
#define WEIGHT_COLUMNS "%s %10s %5s %s%s"

enum {
    SUMMARY_LINES = 3,
    TABLE_LINES = 2 /* a gap and a heading */
};

struct cells {
    char text[128];
};

static struct figure integer(const json_t *subject, const char *key)
{
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%lld", number_field(subject, key));
    return figure;
}

static struct figure percent(double share)
{
    /* A turn counts when it ends, so an interval can be given a little more than it holds. */
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.1f%%", share < 1 ? 100 * share : 100);
    return figure;
}

static struct cells usage_cells(const char *share, const char *ops, const char *rows)
{
    struct cells cells;
    snprintf(cells.text, sizeof cells.text, USAGE_COLUMNS, share, ops, rows);
    return cells;
}

static struct cells usage_heading(void)
{
    return usage_cells("POOL", "OPS/S", "ROWS/S");
}

static struct cells usage_figures(const struct activity *activity, const struct usage *usage)
{
    if (!activity->has_rates)
        return usage_cells("-", "-", "-");
    return usage_cells(percent(usage->pool_share).text, terminal_amount(usage->ops_per_second).text,
                       terminal_amount(usage->rows_per_second).text);
}

static void draw_summary(const struct activity *activity)
{
    const json_t *status = activity->sample.status;
    struct figure restarts = {""};
    if (activity->restarts > 0)
        snprintf(restarts.text, sizeof restarts.text, ", %d restart%s", activity->restarts,
                 plural(activity->restarts));
    json_int_t threads = number_field(status, "threads");
    screen_line(
        "amxgemmd %s on %s: %s, %lld thread%s, pid %lld, up %s%s",
        text_field(status, "version", "?"), name_nodes(status).text, text_field(status, "isa", "?"),
        threads, plural(threads), number_field(status, "pid"),
        terminal_duration((double)number_field(status, "uptime_ms") / 1e3).text, restarts.text);

    json_int_t clients = number_field(status, "clients");
    json_int_t weights = number_field(status, "weights");
    json_int_t models = number_field(status, "models");
    screen_line("%lld client%s, %lld model%s, %lld weight%s in %s of %s, %s errors/s", clients,
                plural(clients), models, plural(models), weights, plural(weights),
                terminal_size(number_field(status, "packed_bytes")).text,
                terminal_size(number_field(status, "memory_limit")).text,
                activity->has_rates ? terminal_amount(activity->errors_per_second).text : "-");

    if (!activity->has_rates)
        screen_line("measuring...");
    else
        screen_line(
            "pool %s busy, %s ops/s, %s merged, %s rows/GEMM, %s queued",
            percent(activity->pool_share).text, terminal_amount(activity->ops_per_second).text,
            percent(activity->merged_share).text, terminal_amount(activity->rows_per_gemm).text,
            terminal_duration(activity->queue_seconds).text);
}

/* Empty if the process cannot be seen. */
static struct kernel_file command_of(const json_t *process)
{
    char path[sizeof "/proc/-9223372036854775808/comm"];
    snprintf(path, sizeof path, "/proc/%lld/comm", number_field(process, "pid"));
    return kernel_file_read(path);
}

/* How many rows to draw in so many lines, of which the last may have to count the rest. */
static size_t rows_within(const struct ranking *ranking, size_t lines)
{
    return ranking->count <= lines ? ranking->count : lines - (lines > 1);
}

static void draw_rest(const struct ranking *ranking, size_t lines)
{
    if (ranking->count > lines && lines > 1)
        screen_line("and %zu more", ranking->count - rows_within(ranking, lines));
}

static void draw_clients(const struct activity *activity, size_t lines)
{
    /* The PIDs are the daemon's. From another PID namespace, they would name other processes. */
    bool shares_pids = strcmp(command_of(activity->sample.status).text, "amxgemmd") == 0;
    screen_line("%s", "");
    screen_heading(CLIENT_COLUMNS, usage_heading().text, "QUEUED", "SHARED", "PRIO", "VIA", "UID",
                   "PID", "CLIENT");
    for (size_t i = 0; i < rows_within(&activity->clients, lines); i++) {
        const struct usage *usage = &activity->clients.items[i];
        const json_t *client = usage->subject;
        screen_line(CLIENT_COLUMNS, usage_figures(activity, usage).text,
                    integer(client, "queued_ops").text,
                    terminal_size(number_field(client, "shared_bytes")).text,
                    integer(client, "priority").text, text_field(client, "transport", "?"),
                    integer(client, "uid").text, integer(client, "pid").text,
                    shares_pids ? command_of(client).text : "");
    }
    draw_rest(&activity->clients, lines);
}

static void draw_weights(const struct activity *activity, size_t lines)
{
    screen_line("%s", "");
    screen_heading(WEIGHT_COLUMNS, usage_heading().text, "SIZE", "OWNER", "WEIGHT", "");
    for (size_t i = 0; i < rows_within(&activity->weights, lines); i++) {
        const struct usage *usage = &activity->weights.items[i];
        const json_t *weight = usage->subject;
        const char *name = text_field(weight, "name", NULL);
        screen_line(WEIGHT_COLUMNS, usage_figures(activity, usage).text,
                    flag_field(weight, "damaged") ? "damaged"
                    : flag_field(weight, "unloaded")
                        ? "unloaded"
                        : terminal_size(number_field(weight, "packed_bytes")).text,
                    integer(weight, "owner").text, name ? name : "(unnamed) ",
                    !name                          ? text_field(weight, "id", "?")
                    : flag_field(weight, "shared") ? " (shared)"
                                                   : "");
    }
    draw_rest(&activity->weights, lines);
}

/* Each table gets half of the lines, and whatever the other does not need. */
static size_t lines_for_clients(const struct activity *activity, size_t lines)
{
    size_t for_weights = activity->weights.count < lines / 2 ? activity->weights.count : lines / 2;
    size_t left = lines - for_weights;
    return activity->clients.count < left ? activity->clients.count : left;
}

static void draw_activity(const struct activity *activity)
{
    int room = screen_begin_frame() - SUMMARY_LINES - 2 * TABLE_LINES;
    size_t lines = room > 0 ? room : 0;
    size_t for_clients = lines_for_clients(activity, lines);
    draw_summary(activity);
    draw_clients(activity, for_clients);
    draw_weights(activity, lines - for_clients);
    screen_end_frame();
}

/* A frame that says why there are no figures. */
static void draw_outage(const struct problem *outage)
{
    screen_begin_frame();
    screen_line("waiting for the daemon");
    screen_line("%s", outage->text);
    screen_end_frame();
}

/* ---- The loop -------------------------------------------------------------------------------- */

enum {
    /* No key is read while the library looks for a daemon. The next frame looks again anyway. */
    CONNECT_TIMEOUT_MS = 500
};

struct view {
    struct activity activity;
    bool is_current; /* or else the latest sample failed */
    struct problem outage;
};

static void draw(const struct view *view)
{
    if (view->is_current)
        draw_activity(&view->activity);
    else
        draw_outage(&view->outage);
}

/* Returns false if the user has quit. */
static bool display_for(const struct view *view, int64_t ms)
{
    int64_t deadline = deadline_after_ms(ms);
    enum screen_event event;
    while ((event = screen_wait(deadline)) == SCREEN_STALE)
        draw(view);
    return event == SCREEN_DEADLINE;
}

static bool watch(struct view *view, amxgemm_client *client, const struct options *options,
                  struct problem *problem)
{
    /* Counted frames are for reading afterwards, and the alternate screen would take them away. */
    if (options->count == 0 && screen_take_terminal())
        draw(view);
    int64_t frames = 0;
    while (display_for(view, options->interval_ms)) {
        view->is_current = activity_update(&view->activity, client, &view->outage);
        draw(view);
        if (ferror(stdout))
            return PROBLEM(problem, "cannot write to standard output: %m");
        if (++frames == options->count)
            return view->is_current || PROBLEM(problem, "%s", view->outage.text);
    }
    return true;
}

bool command_top(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    amxgemm_options settings = amxgemm_options_init();
    settings.connect_timeout_ms = CONNECT_TIMEOUT_MS;
    settings.transport = AMXGEMM_TRANSPORT_SOCKET;
    if (!succeeded(amxgemm_connect(options->socket, &settings, &client), problem))
        return false;

    struct view view = {.is_current = true};
    bool watched =
        activity_update(&view.activity, client, problem) && watch(&view, client, options, problem);
    screen_release_terminal();
    activity_destroy(&view.activity);
    amxgemm_disconnect(client);
    return watched;
}
