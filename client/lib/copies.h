/* The matrices of one list that lie in ordinary memory, and their stand-ins in shared memory.
 * Stand-ins overlap just as their originals do, so a later op sees what an earlier one wrote. The
 * gaps between rows are left out, unless another matrix lies in them. */
#ifndef LIB_COPIES_H
#define LIB_COPIES_H

#include "client/lib/staging.h"

struct copy {
    char *original;
    struct extent extent;
    int64_t element_bytes;
    bool is_read, is_written; /* by the daemon */
    struct wire_matrix *wire; /* filled in with the stand-in's place */

    /* For laying them out. */
    size_t group;
    int64_t column;
};

struct copies {
    struct copy *items; /* borrowed */
    size_t count;
    struct lease lease; /* the caller's to release */
};

/* Places the stand-ins from offset 0, and returns their size. It reorders the items. */
size_t copies_lay_out(struct copy *items, size_t count);

/* Lays them out in a lease, and fills those that the daemon reads. */
amxgemm_status copies_stage(struct copies *copies, struct staging *staging);

/* Fills them again, for a list that is to be repeated. */
void copies_refill(const struct copies *copies);

/* Brings back those that the daemon wrote. */
void copies_write_back(const struct copies *copies);

#endif
