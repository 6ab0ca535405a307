/* Unnamed and transient weights, and versions of models, last for as long as somebody holds them.
 * A hold is on an ID, and may come before the record that has it: so it passes to a replacement,
 * and waits for what a restart has lost to come back. For the loop's thread only. */
#ifndef STORE_HOLD_H
#define STORE_HOLD_H

#include "daemon/store/store.h"

LIST_HEAD(hold_list, hold);

/* Where the holds on an ID meet its record. */
struct anchor {
    uint64_t id;
    struct record *record; /* in the store; or NULL */
    struct hold_list holds;
    int64_t references;
};

/* A connection, or a client's lifeline; see lifeline.h. */
struct holder {
    struct hold_list holds;
    struct account *account; /* which is charged for them */
    struct store *store;
    int lifeline;   /* -1 if it is none */
    uint32_t inode; /* the lifeline's; pipes' numbers have 32 bits */
    int slot;       /* the lifeline's with the keeper, from its first hold on anything named */
};

struct anchor *anchor_obtain(struct store *store, uint64_t id, struct failure *failure);
void anchor_release(struct store *store, struct anchor *anchor); /* NULL is allowed */

/* The loose weight or version in the store with this ID, or NULL. */
struct record *anchor_find_record(const struct store *store, uint64_t id);

/* Does nothing if the holder has it already. `is_kept` is for all but unnamed weights. */
bool hold_take(struct holder *holder, uint64_t id, bool is_kept, struct failure *failure);
bool hold_is_taken(const struct holder *holder, uint64_t id);

/* Whether the holder has it, but the state folder's copy of the roster does not. */
bool hold_awaits_copy(const struct holder *holder, uint64_t id);

/* Takes a hold that an earlier daemon knew of, whatever the limits. It takes over that line of the
 * roster, which may be NO_LINE. */
bool hold_restore(struct holder *holder, struct roster_line text, int64_t line,
                  struct failure *failure);

/* Moves all the holds; or, with the second, those that the roster had for that holder's pipe. */
bool hold_move_all(struct holder *from, struct holder *to, struct failure *failure);
bool hold_reclaim(struct holder *from, struct holder *to, struct failure *failure);

/* The last hold to be released takes its record out of the store. The first returns false if the
 * holder had none. */
bool hold_release(struct holder *holder, uint64_t id);
void hold_release_all(struct holder *holder);

/* Releases the restored holds on versions that have not been taken again. A crash may have come
 * after a close and before the roster's copy, or after an open and before its reply. */
void hold_release_doubted(struct holder *holder);

/* Only the holds of users who may see a record count for it. */
bool hold_exists(const struct record *record);
int64_t hold_count(const struct record *record);

/* For a loose weight that is leaving the store, or that is no longer transient. */
void hold_forget_all(struct anchor *anchor);

#endif
