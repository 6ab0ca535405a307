/* Follows up the weights that came through a restart. It has each one checked, at the lowest
 * priority, so that damage is reported even if nobody uses it. */
#ifndef SERVER_AUDIT_H
#define SERVER_AUDIT_H

#include "daemon/sched/task.h"
#include "daemon/store/recovery.h"

struct server;

struct audit {
    struct task task;
    struct task_queue queue;
    struct server *server;
    struct content *content; /* being checked */
    amxgemm_weight_id *ids;  /* those that are left; the last is next */
    size_t count;
};

bool audit_start(struct audit *audit, struct server *server, struct failure *failure);

/* For when the dispatcher has stopped. */
void audit_clear(struct audit *audit);

#endif
