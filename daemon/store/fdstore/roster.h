/* Which lifeline holds which transient weight or version of a model. It is a memfd in the service
 * manager's descriptor store, with a copy in any state folder, so that the next daemon can keep
 * something for a holder that stays idle. The format is in docs/restarts.md. For the loop's thread
 * only. */
#ifndef STORE_ROSTER_H
#define STORE_ROSTER_H

#include "daemon/store/fdstore/keeper.h"
#include "daemon/store/fdstore/lines.h"

#define ROSTER_NAME "holders"

struct roster_line {
    uint64_t id;   /* 0 in a free line */
    uint32_t pipe; /* the lifeline's inode, or 0; its slot may still be another's to the manager */
    uint32_t uid;
};

struct roster {
    struct keeper *keeper;
    bool is_in_use;                  /* or else the memfd is left as it is */
    int64_t changes, copied_changes; /* so far; and of those, in the state folder's copy */
    int descriptor;                  /* -1 until it is needed */
    struct lines lines;
};

/* Takes over the descriptor that an earlier daemon left, or -1. */
void roster_open(struct roster *roster, struct keeper *keeper, int descriptor);
void roster_close(struct roster *roster);

/* Any bytes make a line. Each inherited one must be read, and erased unless it is to stay. */
struct roster_line roster_read(const struct roster *roster, int64_t index);

/* Unless it is in use, *index is NO_LINE, which may be erased too. */
bool roster_add(struct roster *roster, struct roster_line line, int64_t *index,
                struct failure *failure);
void roster_erase(struct roster *roster, int64_t index);

#endif
