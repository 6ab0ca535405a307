/* Taking over the weights that earlier daemons left with the keeper. */
#ifndef STORE_RECOVERY_H
#define STORE_RECOVERY_H

#include "daemon/store/inheritance.h"
#include "daemon/store/store.h"

/* Starts from zeroes. */
struct recovery {
    int64_t kept, damaged, foreign;
};

/* Fills an empty store from the labels alone; the payloads stay unchecked, and nobody holds the
 * transient weights yet. What is damaged is
 * logged and withdrawn. What is foreign is logged and left for the version that knows it. If this
 * fails, the keeper still has all that was sound. */
bool recovery_run(struct recovery *recovery, const struct inheritance *inheritance,
                  struct store *store, struct ledger *ledger, struct failure *failure);

#endif
