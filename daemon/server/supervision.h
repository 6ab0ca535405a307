/* What the service manager is told: readiness, a status line, and that the daemon is not stuck. */
#ifndef SERVER_SUPERVISION_H
#define SERVER_SUPERVISION_H

#include "daemon/store/fdstore/probe.h"

#include <uv.h>

struct server;

struct supervision {
    uv_timer_t status_timer, watchdog_timer;
    char status[160]; /* as last sent */
    struct probe probe;
    int64_t pulse; /* as last seen */
};

/* Without a service manager, these do nothing. */
void supervision_start(struct server *server);
void supervision_announce_stop(struct server *server);

#endif
