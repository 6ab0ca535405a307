/* Where contents' pages are: on which NUMA nodes, and whether in huge pages. */
#ifndef STORE_RESIDENCE_H
#define STORE_RESIDENCE_H

#include "daemon/gemm/spread.h"
#include "daemon/platform/slab.h"

struct content;

enum {
    RESIDENCE_MAX_COPIES = 2048 /* weights that are held twice, each with a second kernel mapping */
};

/* What all contents share. As zeroes, it leaves nodes to the kernel and copies nothing. */
struct page_state {
    const struct placement *placement; /* NULL unless pages need placing, and can be placed */
    struct spreader spreader;
    _Atomic int64_t misplaced_bytes;

    struct huge_pages huge;
    atomic_int huge_errno; /* of the latest refusal */

    /* Small weights are copied to a slab for each home. A memfd that is kept cannot go, so those
     * weights then take their memory twice, as far as there is room set aside for it. */
    int slab_count;
    struct slab slabs[PLACEMENT_MAX_NODES];
    bool is_keeping;
    int64_t most_copied_bytes;
    _Atomic int64_t copies, copied_bytes;
};

/* One content's. It starts as zeroes. */
struct residence {
    struct huge_pages huge;
    _Atomic int64_t misplaced_bytes;
    struct slab_piece piece; /* if it has been copied to a slab */
};

/* For a daemon with so much memory. Borrows the placement. Clear it after the last content. */
void page_state_init(struct page_state *state, const struct placement *placement,
                     int64_t memory_bytes, bool is_keeping);
void page_state_clear(struct page_state *state);

/* The memory to set aside for copies. */
int64_t page_state_copy_bytes(int64_t memory_bytes, bool is_keeping);

/* Makes the index-th HUGE_PAGE_BYTES of its mapping present on the right nodes, as one huge page if
 * that is a single node. No byte changes. Returns false and sets errno on failure. Several threads
 * may call at once. */
bool residence_place_page(struct content *content, int64_t index);

/* Lowers its counts of huge and of misplaced bytes, and the totals, to what its first `bytes` can
 * hold. For when it shrinks, or its pages are about to be placed and counted again. */
void residence_truncate(struct content *content, int64_t bytes);

/* For a content that is complete, and that no op can read yet: moves a small weight to a slab. */
void residence_copy_to_slab(struct content *content);

/* Takes it out of the totals, and frees its piece of a slab. */
void residence_release(struct content *content);

#endif
