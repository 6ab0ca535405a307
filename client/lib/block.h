/* One block of shared memory, and its mapping in this process. Failures set errno. */
#ifndef LIB_BLOCK_H
#define LIB_BLOCK_H

#include "client/lib/fork.h"

#include <stdint.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

enum block_kind {
    BLOCK_CALLERS, /* from amxgemm_alloc or amxgemm_share */
    BLOCK_SPARSE,  /* with no pages yet, for memory_take_over */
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

/* Its size in the memfd, which is whole pages. */
size_t block_place_bytes(const struct block *block);

/* For tsearch, by address. Blocks that overlap are equal. */
int block_compare(const void *left, const void *right);

bool block_map(struct block *block, int memfd);
void block_unmap(struct block *block);

/* At the same address, as MAP_SHARED or MAP_PRIVATE. */
bool block_remap(const struct block *block, int memfd, int sharing);

/* Gives pages to the first `bytes` of a new block. */
bool block_populate(const struct block *block, size_t bytes);

/* Fills a new block from as many whole pages, but leaves out those that are all zeroes. Returns
 * false if some cannot be read. */
bool block_copy_used_pages(const struct block *block, char *from);

#endif
