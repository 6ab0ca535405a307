/* Turns a caller's ops into the daemon's. */
#ifndef LIB_ENCODE_H
#define LIB_ENCODE_H

#include "client/lib/copies.h"
#include "client/lib/repeat.h"

/* Checks all that only the client can, and fills in the footprints and `wire`, except for the
 * matrices in ordinary memory: it adds those to `copies`, which needs room for ROLES *
 * count. */
amxgemm_status encode_ops(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                          struct wire_op *wire, struct footprint *footprints,
                          struct copies *copies);

#endif
