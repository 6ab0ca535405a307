/* Aligns mappings to huge pages, and gets huge pages for shared memory. */
#include "daemon/platform/mapping.h"

#include "proto/linux.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

/* Maps over the aligned part of a larger reservation, and gives the rest back. */
static bool map_aligned(struct mapping *mapping, int64_t bytes, int protection, int flags,
                        int descriptor, int64_t offset)
{
    bytes = round_up(bytes, PAGE_BYTES);
    int64_t alignment = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES;
    int64_t slack = alignment - PAGE_BYTES;
    char *reserved = mmap(NULL, bytes + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED)
        return false;

    int64_t before = round_up((intptr_t)reserved, alignment) - (intptr_t)reserved;
    char *base = mmap(reserved + before, bytes, protection, flags | MAP_FIXED, descriptor, offset);
    if (base == MAP_FAILED) {
        munmap(reserved, bytes + slack);
        return false;
    }
    if (before > 0)
        munmap(reserved, before);
    if (before < slack)
        munmap(base + bytes, slack - before);
    *mapping = (struct mapping){base, bytes, .is_writable = protection & PROT_WRITE};
    return true;
}

bool mapping_open_file(struct mapping *mapping, int descriptor, int64_t offset, int64_t bytes,
                       int protection)
{
    return map_aligned(mapping, bytes, protection, MAP_SHARED, descriptor, offset);
}

bool mapping_open_sparse(struct mapping *mapping, int64_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return map_aligned(mapping, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

bool mapping_open_private(struct mapping *mapping, int64_t bytes)
{
    if (!mapping_open_sparse(mapping, bytes))
        return false;
    madvise(mapping->base, mapping->bytes, MADV_HUGEPAGE);
    return true;
}

/* By default shared memory gets huge pages only through MADV_COLLAPSE (Linux 6.1), which needs one
 * page present in each and copies what is there. So it comes before the filling, not after. */
bool mapping_make_huge(const struct mapping *mapping, int64_t index)
{
    char *start = mapping->base + index * HUGE_PAGE_BYTES;
    return madvise(start, PAGE_BYTES, MADV_POPULATE_READ) == 0 &&
           madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0;
}

/* Before Linux 5.14 this is EINVAL, and the pages arrive as they are used. */
bool mapping_populate_range(const struct mapping *mapping, int64_t offset, int64_t bytes)
{
    int advice = mapping->is_writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return madvise(mapping->base + offset, bytes, advice) == 0 || errno == EINVAL;
}

bool mapping_populate(const struct mapping *mapping, int64_t index)
{
    int64_t start = index * HUGE_PAGE_BYTES;
    return mapping_populate_range(mapping, start, smaller(mapping->bytes - start, HUGE_PAGE_BYTES));
}

void mapping_shrink(struct mapping *mapping, int64_t bytes)
{
    if (bytes < mapping->bytes)
        munmap(mapping->base + bytes, mapping->bytes - bytes);
    mapping->bytes = bytes;
}

/* The kernel would free part of a huge page only once it ran short. MADV_FREE breaks that up now.
 */
void mapping_close(struct mapping *mapping)
{
    if (mapping->is_piece)
        madvise(mapping->base, mapping->bytes, MADV_FREE);
    if (mapping->is_scrap)
        madvise(mapping->base, mapping->bytes, MADV_REMOVE);
    if (mapping->base)
        munmap(mapping->base, mapping->bytes);
    *mapping = (struct mapping){0};
}
