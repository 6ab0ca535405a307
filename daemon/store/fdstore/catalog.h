/* The records' labels, in one memfd of the service manager's descriptor store. It is changed in
 * place, so a change needs no message and no slot. The format is in docs/restarts.md. For the
 * loop's thread only. */
#ifndef STORE_CATALOG_H
#define STORE_CATALOG_H

#include "daemon/store/fdstore/keeper.h"
#include "daemon/store/fdstore/lines.h"
#include "daemon/store/label.h"

#define CATALOG_NAME "names"

enum {
    CATALOG_FIRST_LINE = 1
};

struct catalog {
    struct keeper *keeper; /* while that has no notifier, the memfd is left as it is */
    int descriptor;        /* -1 without a notifier */
    struct lines lines;
    int64_t last_change; /* the number of the latest catalog_commit */
};

/* Takes over the descriptor that an earlier daemon left; or with -1, creates one if there is a
 * notifier. Should that fail, so does reserving. */
void catalog_open(struct catalog *catalog, struct keeper *keeper, int descriptor);
void catalog_close(struct catalog *catalog);

/* Returns false for a free line. Each inherited one must be read, and erased unless it is to stay.
 */
bool catalog_read(const struct catalog *catalog, int64_t index, struct label *label,
                  bool *is_retired);

/* Gives a line that can then be written without fail; or without a notifier, NO_LINE, which the
 * next two allow. */
bool catalog_reserve(struct catalog *catalog, int64_t *index, struct failure *failure);
void catalog_write(const struct catalog *catalog, int64_t index, const struct label *label);
void catalog_erase(struct catalog *catalog, int64_t index);

/* For a change of several lines: what is staged takes effect with the commit, all at once. */
void catalog_stage_addition(const struct catalog *catalog, int64_t index,
                            const struct label *label);
void catalog_stage_removal(const struct catalog *catalog, int64_t index);
void catalog_commit(struct catalog *catalog);

/* For a change that is given up. An addition's line is erased instead. */
void catalog_unstage_removal(const struct catalog *catalog, int64_t index);

/* Whether an earlier daemon staged this line and never committed; for before catalog_read, which
 * undoes that. */
bool catalog_read_staged(const struct catalog *catalog, int64_t index, int64_t *stamp,
                         bool *is_addition);

/* A label of version 1 or 2 goes on naming its weight after that name is dropped. So once their
 * names have been copied here, those up to this stamp are ignored. */
int64_t catalog_copied_stamp(const struct catalog *catalog);
void catalog_set_copied_stamp(const struct catalog *catalog, int64_t stamp);

#endif
