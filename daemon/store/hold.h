/* Transient and unnamed weights last for as long as somebody holds them. For the loop's thread
 * only.
 */
#ifndef STORE_HOLD_H
#define STORE_HOLD_H

#include "daemon/store/roster.h"
#include "daemon/store/store.h"

/* A connection, or what stands in for one that is expected back. */
struct holder {
    struct hold_list holds;
    struct account *account; /* which is charged for them */
    struct roster *roster;
    pid_t pid;
    bool is_absent; /* an earlier daemon knew it */
};

/* Does nothing if the weight needs no holding, or if the holder has it already. */
bool hold_take(struct holder *holder, struct weight *weight, struct failure *failure);

/* Takes the hold that a line of an inherited roster records, whatever the limits. An absent process
 * has one for each of its connections that held the weight. */
bool hold_restore(struct holder *holder, struct weight *weight, int64_t line,
                  struct failure *failure);

/* For a connection that comes back after a restart: takes over a hold that was kept for its
 * process, if there is one. */
void hold_resume(struct holder *holder, struct weight *weight);

void hold_move_all(struct holder *from, struct holder *to);

/* The last hold to be released takes its weight out of the store. The first returns false if the
 * holder had none. */
bool hold_release(struct holder *holder, struct weight *weight, struct store *store);
void hold_release_all(struct holder *holder, struct store *store);

/* For a weight that is leaving the store, or that is no longer transient. */
void hold_forget_weight(struct weight *weight);

#endif
