/* The service manager's descriptor store, which holds weights and lifelines for the next daemon.
 * Each goes in under the name of a numbered slot. For the loop's thread only. */
#ifndef STORE_KEEPER_H
#define STORE_KEEPER_H

#include "daemon/store/ledger.h"
#include "daemon/store/notifier.h"

enum {
    KEEPER_NO_SLOT = 0,
    KEEPER_LAST_WEIGHT_SLOT =
        LEDGER_MAX_WEIGHTS, /* a replacement counts as a weight until it is in */
    KEEPER_LAST_SLOT = KEEPER_LAST_WEIGHT_SLOT + 960 /* as many as there is room to name */
};

struct keeper {
    struct notifier *notifier; /* with NULL, the store is left as it is */
    bool is_reserved;          /* for changes that were refused earlier, and must come first */
    int count;                 /* of the slots that are taken */
    int searched;              /* no slot up to this one is free */
    bool is_taken[KEEPER_LAST_SLOT + 1];
};

/* Takes the slot that an inherited descriptor is named for, if there is such a free slot. */
int keeper_claim(struct keeper *keeper, const char *name);

/* While the manager is behind with its messages, these three fail with BUSY and change nothing. */
bool keeper_check_ready(struct keeper *keeper, struct failure *failure);

/* Gives the slot of a copy of the descriptor; or without a notifier, KEEPER_NO_SLOT. */
bool keeper_deposit(struct keeper *keeper, int descriptor, int *slot, struct failure *failure);

/* KEEPER_NO_SLOT is allowed here and below. */
bool keeper_withdraw_now(struct keeper *keeper, int slot, struct failure *failure);

/* The same as depositing, for a lifeline, which the next daemon can do without. The manager may be
 * told later. These take slots from the last down, and so the weights' only when theirs run out. */
bool keeper_deposit_later(struct keeper *keeper, int descriptor, int *slot,
                          struct failure *failure);

/* For a descriptor that does no harm if the next daemon gets it. The manager may be told later. */
void keeper_withdraw(struct keeper *keeper, int slot);

#endif
