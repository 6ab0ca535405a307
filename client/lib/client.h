/* What is behind an amxgemm_client handle. The library is in layers, and a file calls only those in
 * rows below its own:
 *
 *     client                                   the handle, and the caller's blocks
 *     draft, model                             the calls on models
 *     register, weight, ticket                 the calls on weights, and on ops
 *     offer
 *     upload, encode, event
 *     convert, copies, registry
 *     source, staging
 *     memory                                   blocks
 *     connection                               waiting, reconnecting, noticing a stall
 *     call
 *     transport                                the socket and the ring
 *     block, dial, argument
 *     error, fork
 */
#ifndef LIB_CLIENT_H
#define LIB_CLIENT_H

#include "client/lib/registry.h"
#include "client/lib/staging.h"
#include "client/lib/ticket.h"

struct amxgemm_client {
    bool *is_creator; /* on a page that fork wipes, and so false in a child */
    struct tickets tickets;
    struct registry registry;
    struct staging staging;
    struct memory memory;
    struct connection connection; /* whose lock guards the others too */
};

/* Every public call on a client starts with this. */
static inline amxgemm_status client_check(const amxgemm_client *client)
{
    if (!client)
        return ERROR(INVALID, "the client is NULL");
    if (!*client->is_creator)
        return ERROR(INVALID, "the client was inherited through fork; connect again in the child");
    return AMXGEMM_OK;
}

/* For memory of the caller's, in a block or not. */
static inline amxgemm_status client_check_bytes(amxgemm_client *client, const void *start,
                                                int64_t bytes, const char *what)
{
    return memory_locate(&client->memory, start, &(struct extent){.bytes = bytes}, what,
                         &(struct wire_matrix){0});
}

#endif
