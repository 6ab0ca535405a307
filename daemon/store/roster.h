/* Which lifeline holds which transient weight. It is a memfd in the service manager's descriptor
 * store, so that the next daemon can keep a weight for a holder that stays idle. The format is in
 * docs/restarts.md. For the loop's thread only. */
#ifndef STORE_ROSTER_H
#define STORE_ROSTER_H

#include "daemon/store/keeper.h"

#define ROSTER_NAME "holders"

enum {
    ROSTER_NO_LINE = -1
};

struct roster_line {
    amxgemm_weight_id weight; /* 0 in a free line */
    uint32_t pipe; /* the lifeline's inode, or 0; its slot may still be another's to the manager */
    uint32_t uid;
};

struct roster {
    struct keeper *keeper; /* while that has no notifier, the memfd is left as it is */
    int descriptor;        /* -1 until it is needed */
    int64_t lines;
    int64_t *free_lines, free_count, capacity;
};

/* Takes over the descriptor that an earlier daemon left, or -1. */
void roster_open(struct roster *roster, struct keeper *keeper, int descriptor);
void roster_close(struct roster *roster);

/* Any bytes make a line. Each inherited one must be read, and erased unless it is to stay. */
struct roster_line roster_read(const struct roster *roster, int64_t index);

/* Without a notifier, *index is ROSTER_NO_LINE, which may be erased too. */
bool roster_add(struct roster *roster, struct roster_line line, int64_t *index,
                struct failure *failure);
void roster_erase(struct roster *roster, int64_t index);

#endif
