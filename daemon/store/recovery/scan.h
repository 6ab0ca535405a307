/* What the keeper and the state folder have, as far as their labels tell. */
#ifndef STORE_SCAN_H
#define STORE_SCAN_H

#include "daemon/store/record.h"
#include "daemon/store/recovery/recovery.h"

/* A record, as it was found in one place. */
struct found_record {
    struct label label;
    int64_t line;
    enum disk_state on_disk;
    bool is_retired; /* whatever its label says */
};

/* A growing array. */
struct array {
    void *items;
    size_t count, capacity;
};

struct scan {
    struct store *store;
    struct recovery *recovery;
    struct failure *failure;
    struct array records, blobs; /* it has a use of each blob */
    struct array spare_slots;    /* of second copies */
    struct array partial_files;  /* their numbers */
    int64_t copied_stamp;        /* see catalog_copied_stamp */
    int64_t unusable_contents;   /* that have been reported, and will be found missing */
    bool has_unfinished_change;  /* which would explain contents that no record has */
    bool has_unread_records;     /* so a content that seems unused may not be */
};

/* For a record that may be sound, but that this daemon must do without. */
void scan_note_unread(struct scan *scan);

/* Gives the store a blob for each content, and lists the records. What is damaged or foreign is
 * reported. */
bool scan_all(struct scan *scan, const struct inheritance *inheritance);

#endif
