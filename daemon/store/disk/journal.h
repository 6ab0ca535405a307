/* A rollback journal, which makes a commit of several files all or nothing. It lists them before
 * any is touched, and its deletion is the moment of commitment. There is one at a time.
 *
 * Each call waits for the disk, and on failure returns false and sets errno. */
#ifndef STORE_JOURNAL_H
#define STORE_JOURNAL_H

#include "daemon/store/disk/folder.h"

enum {
    JOURNAL_NUMBER = 1 /* of its file */
};

struct journal_entry {
    int64_t stamp;       /* of a record */
    int64_t is_addition; /* or else it is being retired */
};

/* The folder must then be synced. */
bool journal_write(struct folder *folder, const struct journal_entry *entries, size_t count);

/* For when all that it lists has been done, or undone, and synced. */
bool journal_delete(const struct folder *folder);

/* It need not have been done. */
bool journal_undo(const struct folder *folder, struct journal_entry entry);

/* If there is a journal, undoes all that it lists, and deletes it. One that is malformed gives
 * EBADMSG, and nothing is touched. */
bool journal_roll_back(const struct folder *folder);

#endif
