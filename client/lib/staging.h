/* Shared memory that the library borrows to pass ordinary memory through. A new block costs far
 * more than the copy, so calls share blocks, and some are kept when idle. The daemon evicts those
 * after a few seconds, or as soon as anyone needs the room. */
#ifndef LIB_STAGING_H
#define LIB_STAGING_H

#include "client/lib/memory.h"

/* The connection's lock guards it, and no function here may be called with that. */
struct staging {
    struct memory *memory;
    TAILQ_HEAD(chunk_list, chunk) chunks; /* the most recently used first */
};

/* Part of a block; or none, if the struct is all zeroes. */
struct lease {
    struct chunk *chunk;
    uint64_t segment, offset;
    char *data;
};

void staging_init(struct staging *staging, struct memory *memory);

/* Leaves the blocks to memory_close. */
void staging_close(struct staging *staging);

/* Gives `bytes` with any contents, aligned to a cache line. */
amxgemm_status staging_acquire(struct staging *staging, size_t bytes, struct lease *lease);

/* For a lease whose call is done, or one that was never acquired. */
void staging_release(struct staging *staging, struct lease *lease);

/* memory_create_block, but giving up the idle blocks if they are in the way. */
amxgemm_status staging_create_block(struct staging *staging, size_t bytes, enum block_kind kind,
                                    struct block **out);

#endif
