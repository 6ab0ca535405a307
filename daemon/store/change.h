/* A change to what is named: some records to add, and some to retire. All that can fail is done
 * first. Then it is made durable, and only then does it happen, in one step.
 *
 * There is one at a time, so what was found while preparing it still holds when it happens, except
 * that transient things may have gone. For the loop's thread only. */
#ifndef STORE_CHANGE_H
#define STORE_CHANGE_H

#include "daemon/store/model.h"

/* Starts from zeroes, and must stay where it is. */
struct change {
    struct store *store; /* NULL unless it has begun */
    struct record_list additions, removals;
    struct record *in_place; /* that does what was asked already, and must still be on the disk */
    uint64_t result;         /* for the caller's reply */
    uint64_t new_hold; /* that the caller has taken for it, and must release if it fails; or 0 */

    /* How far the state folder has come. */
    struct record *saving; /* the addition whose blobs are awaited... */
    size_t saved;          /* ...from this part on */
    enum {
        CHANGE_PREPARING, /* and again, if the commit finds that a content's file has gone */
        CHANGE_SAVING,
        CHANGE_COMMITTING, /* it can no longer be given up */
        CHANGE_COMMITTED
    } stage;
    int commit_errno;

    bool is_staged; /* in the catalog, and not committed there */
};

/* It is BUSY while another is under way. */
bool change_begin(struct change *change, struct store *store, struct failure *failure);

/* Each of these prepares something, for a caller who has the right to. After a failure the change
 * must be ended, and after BUSY it may be begun again. */

/* Gives a name this content. Models that have the name for other content get a version with this.
 */
bool change_bind(struct change *change, struct title title, struct blob *blob,
                 struct failure *failure);

/* Takes a named weight from all that claim it. A model goes with its last weight. */
bool change_unbind(struct change *change, const struct weight *weight, struct failure *failure);

/* Makes a version current, and takes its flat names from whatever has them for other content.
 * Another model that loses any is dropped if the new one has them all. With `absorbs`, a lasting
 * version takes the place of lasting loose weights that have the same content too. */
bool change_publish(struct change *change, struct title title, const struct new_manifest *built,
                    bool absorbs, struct failure *failure);

/* For a request that a current record meets already. The disk is given whatever it lacks of that.
 */
void change_rely_on(struct change *change, struct record *record);

void change_remove(struct change *change, struct record *record);

/* Whether it does more than add or retire one record, or put one in the place of its predecessor.
 * Recovery can finish those from the stamps alone. */
bool change_is_compound(const struct change *change);

/* Carries a prepared change out. It is BUSY, and must be called again, while the disk is at work.
 */
bool change_advance(struct change *change, struct failure *failure);

/* For one that has happened, failed, never begun, or is given up before it is committing. */
void change_end(struct change *change);

#endif
