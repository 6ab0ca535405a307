/* Follows up the weights that came through a restart. It has each one checked, at the lowest
 * priority, so that damage is reported even if nobody uses it. */
#ifndef SERVER_AUDIT_H
#define SERVER_AUDIT_H

#include "daemon/sched/submission.h"
#include "daemon/store/recovery.h"

struct server;

struct audit {
    struct submission submission;
    struct submission_queue queue;
    struct server *server;
    struct content *content; /* being checked */
    amxgemm_weight_id *ids;  /* those that are left; the last is next */
    size_t count;
};

bool audit_start(struct audit *audit, struct server *server, struct failure *failure);

/* Reports the weight with this ID, once, if it has been found damaged. */
void audit_review(struct server *server, amxgemm_weight_id id);

/* Whether the audit is all that keeps a dropped weight's memory, as it may for one short
 * submission. */
bool audit_keeps_dropped_weight(const struct server *server);

/* For when the dispatcher has stopped. */
void audit_clear(struct audit *audit);

#endif
