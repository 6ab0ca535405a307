/* The event loop and what it owns. Everything in this folder runs on the loop's thread, except
 * for submissions. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "daemon/platform/placement.h"
#include "daemon/sched/dispatcher.h"
#include "daemon/server/audit.h"
#include "daemon/server/lifeline.h"
#include "daemon/server/listener.h"
#include "daemon/server/supervision.h"
#include "daemon/server/waitlist.h"
#include "daemon/store/disk/archive.h"

#include <stdalign.h>

/* The server borrows all that this points to. */
struct server_config {
    struct listener_settings socket; /* unless a listener is inherited */
    const char *state_path;          /* NULL without a state folder */
    struct inheritance *inheritance;
    struct notifier *notifier; /* NULL without a service manager */
    const struct placement *placement;
    struct reaper *reaper;
    struct pool *pool;
    struct engine *engine;
    const struct failure *amx; /* its message is "in use", or why not */
    struct limits limits;
    enum compression compression;
    int drain_seconds, grace_seconds;
};

struct server {
    struct server_config config;
    struct commons commons;
    struct recovery recovery;
    struct archive archive;
    struct mailbox mailbox;
    struct dispatcher *dispatcher;
    struct listener listener;
    struct lifelines lifelines;
    struct audit audit;
    struct supervision supervision;
    struct waitlist waitlist;

    TAILQ_HEAD(, connection) connections; /* the open ones, by serial */
    uint64_t last_serial;
    int64_t requests[WIRE_TYPE_END]; /* that came by a socket */
    int64_t started_ns, started_unix_ms;

    bool has_uploads; /* perhaps */
    bool is_stopping;
    int64_t unsettled; /* connections with work left, while stopping */

    uv_loop_t loop;
    uv_poll_t arrivals;
    uv_async_t finished_submissions, finished_io;
    uv_signal_t terminate, interrupt;
    uv_timer_t drain_limit, cache_timer, upload_timer;
    uv_prepare_t before_sleep;

    /* The request being handled, with room to terminate a name. */
    alignas(uint64_t) char inbox[WIRE_MAX_REQUEST_BYTES + 1];
};

/* Serves until SIGTERM or SIGINT. Returns false if it could not start. */
bool server_run(const struct server_config *config, struct failure *failure);

/* For when a segment has been attached. Caches that stay idle are evicted within a few seconds. */
void server_watch_caches(struct server *server);

/* Counts one connection, or the server itself, as having nothing left to finish. */
void server_settle(struct server *server);

#endif
