/* Taking over what earlier daemons left with the keeper and in the state folder. */
#ifndef STORE_RECOVERY_H
#define STORE_RECOVERY_H

#include "daemon/store/fdstore/inheritance.h"
#include "daemon/store/store.h"

/* Starts from zeroes. */
struct recovery {
    int64_t kept, foreign;
    struct scan *scan; /* from the first step to the second */
};

/* Fills an empty store from the labels and manifests alone. What is damaged is logged, and what is
 * foreign is logged and left for the version that knows it. It takes over the inherited tables.
 * The caller then restores the holds. */
bool recovery_begin(struct recovery *recovery, const struct inheritance *inheritance,
                    struct store *store, struct failure *failure);

/* Lets go of what nobody holds or refers to, finds memory for the state folder's contents, which
 * stay unchecked, and gives the keeper and the folder what each lacks.
 *
 * It must be called even if the first step fails. All that was sound is then still kept. */
bool recovery_end(struct recovery *recovery, struct store *store, bool has_succeeded,
                  struct failure *failure);

#endif
