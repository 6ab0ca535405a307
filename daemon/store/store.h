/* What the daemon holds for its users, in three layers:
 *
 *     record   what a user has asked to be held: a loose weight, or a version of a model
 *     weight   an ID, perhaps with a name, for the blob that some records claim for it
 *     blob     a content, found by its owner and identity, and shared by all that have those
 *
 * Records never change. They are added and retired, a few at a time, by a change (change.h). They
 * and the blobs are all that is kept, and the next daemon adds the records again in order.
 *
 * Only the loop changes any of it. The dispatcher goes from an ID to a content, with the lock. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "daemon/store/content.h"
#include "daemon/store/fdstore/catalog.h"
#include "daemon/store/fdstore/roster.h"
#include "daemon/store/id.h"

#include <pthread.h>
#include <sys/queue.h>

/* Whose something is, and what it is called. */
struct title {
    uid_t owner;
    uint32_t flags;   /* AMXGEMM_PUBLIC and AMXGEMM_TRANSIENT */
    const char *name; /* NULL if unnamed */
};

struct store {
    pthread_mutex_t *lock;
    struct ledger *ledger;
    struct content_context content_context;

    void *blobs, *names, *models_by_name, *anchors; /* tsearch trees */
    struct id_table {
        struct weight **chains;
        size_t chain_count, count;
    } ids;

    TAILQ_HEAD(, weight) weights; /* those that records claim, by serial */
    TAILQ_HEAD(, model) models;   /* by serial */
    TAILQ_HEAD(, record) records; /* current and retired */
    TAILQ_HEAD(, blob) unchecked; /* that an earlier daemon left, until they are reviewed */
    uint64_t last_serial;
    int64_t last_stamp;
    uint64_t salt;         /* of unnamed weights' IDs, and of the table */
    struct change *change; /* under way; there is one at a time */
    bool is_recovering;    /* so nothing goes for want of holders, who are not known yet */

    /* Where things are kept for the next daemon. */
    struct keeper keeper;
    struct catalog catalog;
    struct roster roster;
    struct archive *archive; /* NULL without a state folder */

    /* For reports. */
    int64_t count, model_count, unchecked_count;
    int64_t packings;     /* weights ever packed */
    int64_t lost_records; /* that the start had to do without */
    int64_t deduplicated_bytes;
    int64_t unsaved_blobs, unsaved_records; /* that last, and are in no state folder */
    int64_t damaged, unloaded; /* things that were kept, but are of no use or have no room */
};

/* Starts from zeroes, and borrows all three. */
void store_init(struct store *store, pthread_mutex_t *lock, struct ledger *ledger,
                struct reaper *reaper);

/* From now on, what is kept for the next daemon is left as it is. */
void store_stop_keeping(struct store *store);

/* For when nothing is held any more. */
void store_clear(struct store *store);

/* Higher than any before it, here or in what was kept. */
int64_t store_next_stamp(struct store *store);

static inline uid_t title_space(struct title title)
{
    return title.flags & AMXGEMM_PUBLIC ? STORE_PUBLIC_SPACE : title.owner;
}

static inline bool title_is_lasting(struct title title)
{
    return title.name && !(title.flags & AMXGEMM_TRANSIENT);
}

/* Its owner and root may use something, and anyone if it is public. */
static inline bool title_is_visible(struct title title, uid_t user)
{
    return user == title.owner || user == 0 || title.flags & AMXGEMM_PUBLIC;
}

/* A name in quotes, cut short if need be to leave room in a message for the cause. */
struct quoted_name {
    char text[256];
};
struct quoted_name quote_name(const char *name);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#endif
