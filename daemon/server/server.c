/* Starts the loop, routes its events, and takes it down in order. */
#include "daemon/server/server.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/log.h"
#include "daemon/server/connection.h"
#include "daemon/store/budget.h"
#include "daemon/tenant/upload.h"
#include "proto/linux.h"

#include <inttypes.h>
#include <stdlib.h>

/* A cache is evicted when it has been idle for one or two of these. */
#define CACHE_PERIOD_MS 2000
#define UPLOAD_PERIOD_MS 250
#define EVICTION_BATCH_BYTES (16 * MIB)

static void on_arrival(uv_poll_t *handle, int status, int events)
{
    (void)status, (void)events;
    struct server *server = handle->loop->data;
    int socket = listener_accept(&server->listener);
    if (socket >= 0)
        connection_open(server, socket);
}

static void finish_submissions(struct server *server)
{
    for (struct submission *submission; (submission = mailbox_collect(&server->mailbox));)
        submission->on_return(submission);
}

static void on_finished_submissions(uv_async_t *handle)
{
    struct server *server = handle->loop->data;
    finish_submissions(server);
    struct connection *connection;
    if (mailbox_take_progress(&server->mailbox))
        TAILQ_FOREACH (connection, &server->connections, link)
            if (connection->tenant.queued_requests > 0)
                connection_send_heartbeat(connection);
}

static void on_finished_io(uv_async_t *handle)
{
    struct server *server = handle->loop->data;
    archive_collect(&server->archive);
    waitlist_retry(server);
}

/* Freeing takes time, so the loop serves its clients between one batch and the next. */
static void trim_caches(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    int64_t bytes = 0;
    for (int64_t evicted = 1; evicted > 0 && bytes < EVICTION_BATCH_BYTES; bytes += evicted)
        evicted = commons_evict_stale_cache(&server->commons);
    if (bytes >= EVICTION_BATCH_BYTES) {
        uv_timer_start(timer, trim_caches, 1, 0);
        return;
    }
    commons_age_caches(&server->commons);
    if (!TAILQ_EMPTY(&server->commons.caches))
        uv_timer_start(timer, trim_caches, CACHE_PERIOD_MS, 0);
}

void server_watch_caches(struct server *server)
{
    if (!TAILQ_EMPTY(&server->commons.caches) && !uv_is_active((uv_handle_t *)&server->cache_timer))
        uv_timer_start(&server->cache_timer, trim_caches, CACHE_PERIOD_MS, 0);
}

static void expire_uploads(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    server->has_uploads = upload_expire(&server->commons);
}

/* Timers run only while they have something to do, so that an idle daemon sleeps. */
static void start_timers(uv_prepare_t *handle)
{
    struct server *server = handle->loop->data;
    waitlist_watch(server);
    if (server->commons.store.archive)
        archive_copy_roster(&server->archive);
    if (server->has_uploads && !uv_is_active((uv_handle_t *)&server->upload_timer))
        uv_timer_start(&server->upload_timer, expire_uploads, UPLOAD_PERIOD_MS, 0);
}

static void wake_loop(void *server)
{
    uv_async_send(&((struct server *)server)->finished_submissions);
}

/* Settled connections stay open until all are, so that no client starts to wait for the next daemon
 * while this one is still at work. */
void server_settle(struct server *server)
{
    if (--server->unsettled == 0 && uv_is_active((uv_handle_t *)&server->drain_limit))
        uv_stop(&server->loop);
}

static void give_up_draining(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    log_line("cancelling the unfinished work of %" PRId64 " clients", server->unsettled);
    uv_stop(timer->loop);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    if (server->is_stopping) {
        give_up_draining(&server->drain_limit);
        return;
    }
    log_line("stopping on %s", linux_signal_name(number));
    server->is_stopping = true;
    supervision_announce_stop(server);
    uv_poll_stop(&server->arrivals);
    listener_close(&server->listener);

    uv_timer_start(&server->drain_limit, give_up_draining,
                   server->config.drain_seconds * UINT64_C(1000), 0);
    server->unsettled = 1;
    waitlist_drain(server);
    struct connection *connection;
    TAILQ_FOREACH (connection, &server->connections, link) {
        server->unsettled++;
        connection_drain(connection);
    }
    server_settle(server);
}

/* Returns 0 or libuv's error. */
static int watch_events(struct server *server)
{
    int error;
    if ((error = uv_async_init(&server->loop, &server->finished_submissions,
                               on_finished_submissions)) ||
        (error = uv_timer_init(&server->loop, &server->drain_limit)) ||
        (error = uv_timer_init(&server->loop, &server->cache_timer)) ||
        (error = uv_timer_init(&server->loop, &server->upload_timer)) ||
        (error = uv_prepare_init(&server->loop, &server->before_sleep)) ||
        (error = uv_prepare_start(&server->before_sleep, start_timers)) ||
        (error = uv_signal_init(&server->loop, &server->terminate)) ||
        (error = uv_signal_init(&server->loop, &server->interrupt)) ||
        (error = uv_signal_start(&server->terminate, on_signal, SIGTERM)))
        return error;
    return uv_signal_start(&server->interrupt, on_signal, SIGINT);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static bool open_listener(struct server *server, struct failure *failure)
{
    int inherited = server->config.inheritance->listener;
    if (inherited < 0)
        return listener_open(&server->listener, &server->config.socket, failure);
    if (server->config.socket.mode != LISTENER_UMASK_MODE)
        log_line("warning: the service manager's socket keeps its group and mode; set them there, "
                 "with SocketGroup= and SocketMode=");
    listener_adopt(&server->listener, inherited);
    return true;
}

static void accept_until_stopped(struct server *server)
{
    const struct server_config *config = &server->config;
    uv_poll_init(&server->loop, &server->arrivals, server->listener.socket);
    uv_poll_start(&server->arrivals, UV_READABLE, on_arrival);
    log_line("listening on %s: NUMA node %s, %d threads, %s", server->listener.address.sun_path,
             id_set_format(&config->placement->nodes).text, config->placement->threads,
             isa_name(engine_toolkit(config->engine)->isa));
    supervision_start(server);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_timer_stop(&server->drain_limit);

    /* These clients have not left, so what they hold is for the next daemon. */
    store_stop_keeping(&server->commons.store);
    while (!TAILQ_EMPTY(&server->connections))
        connection_close(TAILQ_FIRST(&server->connections));
}

/* The socket appears last, so whoever sees it may connect or signal at once. */
static bool serve(struct server *server, struct failure *failure)
{
    int error = watch_events(server);
    if (error)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot watch for events: %s", uv_strerror(error));
    mailbox_init(&server->mailbox, wake_loop, server);
    server->dispatcher = dispatcher_start(server->config.engine, server->config.pool,
                                          server->config.placement, &server->mailbox);
    if (!server->dispatcher)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot start the dispatcher: %m");

    audit_start(server);
    bool listening = open_listener(server, failure);
    if (listening)
        accept_until_stopped(server);
    server->is_stopping = true;
    dispatcher_stop(server->dispatcher);
    finish_submissions(server);
    return listening;
}

static void wake_for_io(void *server)
{
    uv_async_send(&((struct server *)server)->finished_io);
}

static bool open_archive(struct server *server, struct failure *failure)
{
    if (!server->config.state_path)
        return true;
    int error = uv_async_init(&server->loop, &server->finished_io, on_finished_io);
    if (error)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot watch for events: %s", uv_strerror(error));
    return archive_open(&server->archive, &server->commons.store, server->config.state_path,
                        wake_for_io, server, failure);
}

static bool take_over_weights(struct server *server, struct failure *failure)
{
    struct store *store = &server->commons.store;
    struct inheritance *inheritance = server->config.inheritance;
    store->keeper.notifier = server->config.notifier;
    bool recovered =
        recovery_begin(&server->recovery, inheritance, store, failure) &&
        lifelines_open(&server->lifelines, &server->loop, &server->commons, inheritance,
                       server->config.grace_seconds * UINT64_C(1000), failure);
    inheritance_clear(inheritance);
    return recovery_end(&server->recovery, store, recovered, failure);
}

bool server_run(const struct server_config *config, struct failure *failure)
{
    struct server *server = failure_calloc(sizeof *server, failure);
    if (!server)
        return false;
    server->config = *config;
    server->started_ns = clock_now_ns();
    server->started_unix_ms = clock_unix_ms();
    TAILQ_INIT(&server->connections);
    commons_init(&server->commons, &config->limits, config->reaper);
    server->commons.store.content_context.compression =
        compression_policy_for(config->compression, engine_toolkit(config->engine));
    struct page_state *pages = &server->commons.store.content_context.page_state;
    page_state_init(pages, config->placement,
                    config->limits.budget ? config->limits.budget->bytes : 0, config->notifier);

    bool served = false;
    int error = uv_loop_init(&server->loop);
    if (error) {
        failure_set(failure, AMXGEMM_ERR_LIMIT, "cannot start the loop: %s", uv_strerror(error));
    } else {
        server->loop.data = server;
        waitlist_init(server);
        served = open_archive(server, failure) && take_over_weights(server, failure) &&
                 serve(server, failure);
        store_stop_keeping(&server->commons.store);
        if (server->archive.store)
            archive_close(&server->archive);
        waitlist_clear(server);
        lifelines_close(&server->lifelines);
        uv_walk(&server->loop, close_handle, NULL);
        uv_run(&server->loop, UV_RUN_DEFAULT);
        uv_loop_close(&server->loop);
    }
    commons_clear(&server->commons);
    page_state_clear(pages);
    free(server);
    return served;
}
