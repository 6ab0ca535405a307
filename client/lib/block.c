/* Maps a block, and gives it pages. */
#include "client/lib/block.h"

#include "client/lib/argument.h"
#include "proto/linux.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

size_t block_place_bytes(const struct block *block)
{
    return (block->mapping.bytes + PAGE_BYTES - 1) & -PAGE_BYTES;
}

/* Maps at a multiple of the huge page size if the block has room for one, by finding a larger hole
 * and then asking for its aligned part. Losing that to another thread only costs the huge pages. */
bool block_map(struct block *block, int memfd)
{
    size_t bytes = block->mapping.bytes;
    char *wanted = NULL;
    if (bytes >= HUGE_PAGE_BYTES) {
        size_t span = bytes + HUGE_PAGE_BYTES;
        char *hole = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (hole == MAP_FAILED)
            return false;
        munmap(hole, span);
        wanted = hole + -(uintptr_t)hole % HUGE_PAGE_BYTES;
    }
    fork_block();
    char *base =
        mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, (off_t)block->offset);
    bool mapped = base != MAP_FAILED;
    if (mapped) {
        block->mapping.base = base;
        guarded_mapping_add(&block->mapping);
        mapped = madvise(base, bytes, MADV_DONTFORK) == 0;
    }
    fork_allow();
    return mapped;
}

/* The pages are faulted in here, so that they are charged to this process and not to the daemon.
 * Huge pages, which are optional, spare the daemon a TLB miss for every row that it touches. */
bool block_populate(const struct block *block, size_t bytes)
{
    char *base = block->mapping.base;
    for (size_t at = 0; at + HUGE_PAGE_BYTES <= bytes; at += HUGE_PAGE_BYTES)
        base[at + PAGE_BYTES - 1] = 0;
    madvise(base, bytes & -HUGE_PAGE_BYTES, MADV_COLLAPSE);
    return madvise(base, bytes, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
}

void block_unmap(struct block *block)
{
    if (!block->mapping.base)
        return;
    fork_block();
    guarded_mapping_remove(&block->mapping);
    fork_allow();
    munmap(block->mapping.base, block->mapping.bytes);
    block->mapping.base = NULL;
}

/* Blocks never share a page, so one that overlaps the key's page is the one that it points into.
 * Whole pages count, or a pointer just past a block's end would pass for ordinary memory. */
int block_compare(const void *left, const void *right)
{
    const struct block *a = left;
    const struct block *b = right;
    uintptr_t distance = (uintptr_t)a->mapping.base - (uintptr_t)b->mapping.base;
    if ((uintptr_t)a->mapping.base >= (uintptr_t)b->mapping.base)
        return distance >= block_place_bytes(b);
    return -(-distance >= block_place_bytes(a));
}

/* Reading a page that was never written costs no memory. Before Linux 5.14, populating fails even
 * for the block's own first page, and tells nothing. */
bool block_copy_used_pages(const struct block *block, char *from)
{
    const size_t bytes = block_place_bytes(block);
    if (madvise(from, bytes, MADV_POPULATE_READ) != 0 &&
        madvise(block->mapping.base, PAGE_BYTES, MADV_POPULATE_READ) == 0)
        return false;
    for (size_t at = 0; at < bytes; at += PAGE_BYTES)
        if (from[at] != 0 || memcmp(from + at, from + at + 1, PAGE_BYTES - 1) != 0)
            memcpy(block->mapping.base + at, from + at, PAGE_BYTES);
    return true;
}

bool block_remap(const struct block *block, int memfd, int sharing)
{
    const struct guarded_mapping *mapping = &block->mapping;
    fork_block();
    bool mapped =
        mmap(mapping->base, mapping->bytes, PROT_READ | PROT_WRITE,
             sharing | MAP_FIXED | MAP_NORESERVE, memfd, (off_t)block->offset) != MAP_FAILED;
    madvise(mapping->base, mapping->bytes, MADV_DONTFORK);
    fork_allow();
    return mapped;
}
