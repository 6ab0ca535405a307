/* The service manager's descriptor store, which holds contents and lifelines for the next daemon.
 * Each goes in under the name of a numbered slot. For the loop's thread only. */
#ifndef STORE_KEEPER_H
#define STORE_KEEPER_H

#include "daemon/store/fdstore/notifier.h"
#include "daemon/store/ledger.h"

enum {
    KEEPER_NO_SLOT = 0,
    KEEPER_LAST_WEIGHT_SLOT =
        LEDGER_MAX_WEIGHTS, /* a replacement counts as a weight until it is in */
    KEEPER_LAST_SLOT = KEEPER_LAST_WEIGHT_SLOT + 960 /* as many as there is room to name */
};

struct keeper {
    struct notifier *notifier; /* with NULL, the store is left as it is */
    int count;                 /* of the slots that are taken */
    int searched;              /* no slot up to this one is free */
    bool is_taken[KEEPER_LAST_SLOT + 1];
};

/* Takes the slot that an inherited descriptor is named for, if there is such a free slot. */
int keeper_claim(struct keeper *keeper, const char *name);

/* Gives the slot of a copy of the descriptor; or without a notifier, KEEPER_NO_SLOT. While the
 * manager is behind with its messages, it fails with BUSY and changes nothing. */
bool keeper_deposit(struct keeper *keeper, int descriptor, int *slot, struct failure *failure);

/* The same for a content that the state folder has too. The manager may be told later, and so it
 * is BUSY only if that is far behind. */
bool keeper_deposit_spare(struct keeper *keeper, int descriptor, int *slot,
                          struct failure *failure);

/* The same for a lifeline, which the next daemon can do without. The manager may be told later.
 * These take slots from the last down, and so the weights' only when theirs run out. */
bool keeper_deposit_later(struct keeper *keeper, int descriptor, int *slot,
                          struct failure *failure);

/* Creates a memfd that stays in the store under a name of its own, and is changed in place. The
 * manager may be told later. Returns -1 and sets errno on failure. */
int keeper_create_table(struct keeper *keeper, const char *name);

/* The manager may be told later, which does no harm: the next daemon withdraws what nothing uses.
 * KEEPER_NO_SLOT is allowed. */
void keeper_withdraw(struct keeper *keeper, int slot);

#endif
