/* amxgemmctl top: samples and draws, until it is told to stop. */
#include "client/ctl/top/dashboard.h"
#include "client/ctl/top/screen.h"
#include "client/lib/deadline.h"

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
        dashboard_draw(&view->activity);
    else
        dashboard_draw_outage(&view->outage);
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
