/* Turns a caller's ops into the daemon's, and knows which memory each reads and writes. */
#ifndef LIB_ENCODE_H
#define LIB_ENCODE_H

#include "client/lib/copies.h"
#include "client/lib/registry.h"
#include "proto/operands.h"

/* Of each of an op's matrices. One that is absent has no rows. */
struct footprint {
    struct extent of[ROLES];
};

struct op_list {
    size_t count;
    void *ops; /* with room for so many wire_routed_op */
    struct footprint *footprints;
    struct copies copies; /* with room for ROLES items for each op */
    size_t op_bytes;      /* of a wire_op, unless any has a routing */
};

/* Checks all that only the client can, and fills in the list, except for the places of the matrices
 * in ordinary memory: it adds those to the copies. */
amxgemm_status encode_ops(struct op_list *list, const amxgemm_op *ops, struct registry *registry,
                          struct memory *memory);

/* Whether the list gives the same results when it is run again after any part of it. Matrices in
 * its lease do not count, since they can be copied there again. */
bool op_list_can_repeat(const struct op_list *list);

#endif
