/* Transient and unnamed weights last for as long as somebody holds them. For the loop's thread
 * only.
 */
#ifndef STORE_HOLD_H
#define STORE_HOLD_H

#include "daemon/store/roster.h"
#include "daemon/store/store.h"

/* A connection, or a client's lifeline; see lifeline.h. */
struct holder {
    struct hold_list holds;
    struct account *account; /* which is charged for them */
    struct roster *roster;
    int lifeline;   /* -1 if it is none */
    uint32_t inode; /* the lifeline's; pipes' numbers have 32 bits */
    int slot;       /* the lifeline's with the keeper, from its first hold on a named weight */
};

/* Does nothing if the weight needs no holding, or if the holder has it already. */
bool hold_take(struct holder *holder, struct weight *weight, struct failure *failure);

/* Takes a hold that an earlier daemon knew of, whatever the limits. It takes over that line of the
 * roster, or with ROSTER_NO_LINE, tries to write one. */
bool hold_restore(struct holder *holder, struct weight *weight, int64_t line,
                  struct failure *failure);

bool hold_move_all(struct holder *from, struct holder *to, struct failure *failure);

/* The last hold to be released takes its weight out of the store. The first returns false if the
 * holder had none. */
bool hold_release(struct holder *holder, struct weight *weight, struct store *store);
void hold_release_all(struct holder *holder, struct store *store);

/* For a weight that is leaving the store, or that is no longer transient. */
void hold_forget_weight(struct weight *weight);

#endif
