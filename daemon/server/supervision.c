/* Keeps the manager informed, on two timers. */
#include "daemon/server/supervision.h"

#include "daemon/platform/log.h"
#include "daemon/server/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

enum {
    STATUS_PERIOD_MS = 1000,
    CHECKS_PER_TIMEOUT = 4
};

static void tell(const struct server *server, const char *text)
{
    if (!notifier_send(server->config.notifier, text, NULL))
        log_line("warning: cannot tell the service manager \"%s\": %m", text);
}

static void update_status(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    probe_continue(&server->supervision.probe, &server->commons.store.keeper);
    const struct ledger *ledger = &server->commons.ledger;
    char status[sizeof server->supervision.status];
    snprintf(status, sizeof status,
             "STATUS=%s on %d threads; weights: %" PRId64 " in %" PRId64 " MiB; clients: %" PRId64,
             isa_name(engine_toolkit(server->config.engine)->isa),
             server->config.placement->threads, server->commons.store.count,
             divide_up(ledger->used[RESOURCE_WEIGHT_BYTES], MIB),
             ledger->used[RESOURCE_CONNECTIONS]);
    if (strcmp(status, server->supervision.status) != 0 &&
        !notifier_has_backlog(server->config.notifier))
        tell(server, memcpy(server->supervision.status, status, sizeof status));
}

/* The pulse stops if any worker does. The nudge moves that of a pool that is merely idle. */
static void feed_watchdog(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    int64_t pulse = dispatcher_meter(server->dispatcher)->pulse;
    if (pulse == server->supervision.pulse)
        log_line("warning: the pool has made no progress for %" PRIu64 " ms",
                 uv_timer_get_repeat(timer));
    else if (!notifier_has_in_backlog(server->config.notifier, "WATCHDOG=1"))
        tell(server, "WATCHDOG=1");
    server->supervision.pulse = pulse;
    mailbox_nudge(&server->mailbox);
}

void supervision_start(struct server *server)
{
    struct supervision *supervision = &server->supervision;
    if (!server->config.notifier)
        return;
    probe_start(&supervision->probe, &server->commons.store.keeper);
    uv_timer_init(&server->loop, &supervision->status_timer);
    uv_timer_start(&supervision->status_timer, update_status, STATUS_PERIOD_MS, STATUS_PERIOD_MS);
    update_status(&supervision->status_timer);
    tell(server, "READY=1");

    uint64_t timeout_us;
    if (sd_watchdog_enabled(false, &timeout_us) > 0) {
        supervision->pulse = -1;
        uv_timer_init(&server->loop, &supervision->watchdog_timer);
        uv_timer_start(&supervision->watchdog_timer, feed_watchdog, 0,
                       timeout_us / CHECKS_PER_TIMEOUT / 1000 + 1);
    }
}

void supervision_announce_stop(struct server *server)
{
    if (!server->config.notifier)
        return;
    uv_timer_stop(&server->supervision.status_timer);
    probe_stop(&server->supervision.probe, &server->commons.store.keeper);
    tell(server, "STOPPING=1\nSTATUS=Finishing accepted work");
}
