/* Memory shared with the daemon. All of a client's blocks lie in one sparse memfd, so that a single
 * descriptor lets it attach them to the next daemon, where each is a segment.
 *
 * A block's place in the memfd is used again only when no daemon can write to it any more. */
#ifndef LIB_MEMORY_H
#define LIB_MEMORY_H

#include "client/lib/connection.h"
#include "proto/extent.h"

enum block_kind {
    BLOCK_CALLERS, /* from amxgemm_alloc */
    BLOCK_CACHE,   /* the library's, kept for reuse; it starts with a cache_state */
    BLOCK_SCRATCH  /* the library's, for one call */
};

enum block_state {
    BLOCK_NEW,
    BLOCK_ATTACHED,
    BLOCK_WITHDRAWN, /* the caller still has it, but as private memory; see memory_withdraw */
    BLOCK_FREED      /* only its place is left */
};

struct block {
    struct guarded_mapping mapping;
    uint64_t segment, offset;
    enum block_kind kind;
    enum block_state state;
    bool is_exposed; /* to a stalled daemon, which may wake and write to its place */
    uint64_t user;   /* once freed: the tag of a call that it waits for, or 0 */
    TAILQ_ENTRY(block) link;
};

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
