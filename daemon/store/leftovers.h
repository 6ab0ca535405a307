/* What the keeper and the state folder have, as far as their labels tell. */
#ifndef STORE_LEFTOVERS_H
#define STORE_LEFTOVERS_H

#include "daemon/store/record.h"
#include "daemon/store/recovery.h"

/* A record, as it was found in one place. */
struct survivor {
    struct label label;
    int64_t line;
    enum filing filing;
};

/* A growing array. */
struct pile {
    void *items;
    size_t count, capacity;
};

struct leftovers {
    struct store *store;
    struct recovery *recovery;
    struct failure *failure;
    struct pile survivors, blobs; /* it has a use of each blob */
    struct pile spare_slots;      /* of second copies */
    int64_t copied_stamp;         /* see catalog_copied_stamp */
    int64_t unusable_contents;    /* that have been reported, and will be found missing */
    bool has_unread_records;      /* so a content that seems unused may not be */
};

/* For a record that may be sound, but that this daemon must do without. */
void leftovers_note_unread(struct leftovers *leftovers);

/* Gives the store a blob for each content, and lists the records. What is damaged or foreign is
 * reported. */
bool leftovers_gather(struct leftovers *leftovers, const struct inheritance *inheritance);

#endif
