/* Follows up the contents that came through a restart. It has each one checked, and if need be read
 * from the state folder, at the lowest priority, so that all are ready and any damage is reported
 * even if nobody uses them. */
#ifndef SERVER_AUDIT_H
#define SERVER_AUDIT_H

#include "daemon/sched/submission.h"
#include "daemon/store/recovery/recovery.h"

struct server;

/* Starts from zeroes. */
struct audit {
    struct submission submission;
    struct submission_queue queue;
    struct server *server;
    struct content *content; /* being checked */
};

/* Carries on until no content is unchecked, unless it is doing so already. */
void audit_start(struct server *server);

/* Acts at once on the outcome of checking a content. */
void audit_review(struct server *server, const struct content *content);

/* Whether the audit is all that keeps a dropped weight's memory, as it may for one short
 * submission. */
bool audit_keeps_dropped_weight(const struct server *server);

#endif
