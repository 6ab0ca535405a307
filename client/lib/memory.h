/* Memory shared with the daemon. All of a client's blocks lie in one sparse memfd, so that a single
 * descriptor lets it attach them to the next daemon, where each is a segment.
 *
 * A block's place in the memfd is used again only when no daemon can write to it any more. */
#ifndef LIB_MEMORY_H
#define LIB_MEMORY_H

#include "client/lib/block.h"
#include "client/lib/connection.h"
#include "proto/extent.h"

/* The connection's lock guards it. */
struct memory {
    struct connection *connection;
    struct guarded_descriptor memfd; /* none until it is needed */
    uint64_t memfd_bytes, last_segment;
    TAILQ_HEAD(, block) blocks;   /* by offset */
    void *by_address;             /* a tsearch tree of the caller's blocks */
    atomic_int awaiting_calls;    /* freed blocks that have a user */
    _Atomic uint64_t withdrawals; /* blocks withdrawn so far */
};

/* As for the connection, closing is for the process that made it, and destroying for any. */
void memory_init(struct memory *memory, struct connection *connection);
void memory_close(struct memory *memory);
void memory_destroy(struct memory *memory);

/* ---- Without the lock ---- */

/* Gives a block of zeroes; a cache is in use. */
amxgemm_status memory_create_block(struct memory *memory, size_t bytes, enum block_kind kind,
                                   struct block **out);

/* Checks a range for amxgemm_share, and finds whether it is a block in working order already. */
amxgemm_status memory_check_range(struct memory *memory, void *start, size_t bytes,
                                  bool *is_shared);

/* Makes a sparse block the caller's, in place of such a range and with its contents; or frees it.
 */
amxgemm_status memory_take_over(struct memory *memory, struct block *block, char *start,
                                size_t resident_bytes);

/* Unmaps a block. Calls that use it still complete, and its pages are freed after them. */
void memory_free_block(struct memory *memory, struct block *block);

/* The same for a block of the caller's, by its address. */
amxgemm_status memory_free_address(struct memory *memory, void *address);

/* For when a list of ops is done. */
void memory_end_call(struct memory *memory, uint64_t tag);

/* Finds where a caller's matrix starts: `place` gets its segment and offset, or is left alone if it
 * is in ordinary memory. Either way, it must not run off the end of that memory. */
amxgemm_status memory_locate(struct memory *memory, const void *start, const struct extent *extent,
                             const char *name, struct wire_matrix *place);

/* ---- With the lock, for the connection's hooks ---- */

/* Attaches the blocks that are in use to the daemon that is being dialled, and frees the others'
 * pages. */
amxgemm_status memory_restore(struct memory *memory, const struct dial *dial, int64_t deadline);

/* Puts all that the caller can see out of the reach of a stalled daemon, or else marks the calls
 * that it may yet write for. */
void memory_withdraw(struct memory *memory);

#endif
