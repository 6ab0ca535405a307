/* Hands addresses out in order, and never again. So every piece starts as fresh pages. */
#include "daemon/platform/slab.h"

#include "proto/linux.h"

#include <stdlib.h>

/* It lasts while any piece lies in it. */
struct slab_page {
    int pieces;
    int64_t asked_bytes, granted_bytes; /* 0, or all of it */
};

void slab_init(struct slab *slab, int64_t region_bytes, struct huge_pages *huge)
{
    *slab = (struct slab){PTHREAD_MUTEX_INITIALIZER, region_bytes, .huge = huge};
}

static int64_t offset_in_page(const char *address)
{
    return (intptr_t)address % HUGE_PAGE_BYTES;
}

/* The open page ends here. Made read-only like the one before, it joins that one's kernel mapping,
 * so a piece that lies in both does not take two. */
static void skip(struct slab *slab, int64_t bytes)
{
    const int64_t used_bytes = offset_in_page(slab->next);
    mprotect(slab->next - used_bytes, used_bytes, PROT_READ);
    munmap(slab->next, bytes);
    slab->next += bytes;
    slab->open = NULL;
}

void slab_clear(struct slab *slab)
{
    if (slab->next != slab->end)
        skip(slab, slab->end - slab->next);
}

/* Like any weight, these stay out of a core dump. */
static bool begin_region(struct slab *slab)
{
    slab_clear(slab);
    struct mapping region;
    if (!mapping_open_sparse(&region, slab->region_bytes))
        return false;
    madvise(region.base, region.bytes, MADV_DONTDUMP);
    slab->next = region.base;
    slab->end = region.base + region.bytes;
    return true;
}

/* Linux before 6.18 collapses no page that is read-only already. */
static void complete(struct slab *slab, struct slab_page *page, char *start, int *refusal)
{
    if (madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0)
        slab->huge->granted_bytes += page->granted_bytes = HUGE_PAGE_BYTES;
    else
        *refusal = errno;
    slab->huge->asked_bytes += page->asked_bytes = HUGE_PAGE_BYTES;
    mprotect(start, HUGE_PAGE_BYTES, PROT_READ);
}

static bool append(struct slab *slab, struct slab_piece *piece, const char *from, int64_t bytes,
                   int *refusal)
{
    if (slab->end - slab->next < bytes && !begin_region(slab))
        return false;
    const int64_t offset = offset_in_page(slab->next);
    const bool straddles = offset + bytes > HUGE_PAGE_BYTES;
    struct slab_page *fresh = !slab->open || straddles ? calloc(1, sizeof *fresh) : NULL;
    struct slab_page *last = !slab->open || straddles ? fresh : slab->open;
    if (!last)
        return false;
    *piece = (struct slab_piece){{slab->next, bytes, .is_piece = true},
                                 {straddles ? slab->open : last, straddles ? last : NULL}};
    slab->open = offset + bytes == HUGE_PAGE_BYTES ? NULL : last;
    piece->pages[0]->pieces++;
    last->pieces += straddles;

    memcpy(slab->next, from, bytes);
    if (offset + bytes >= HUGE_PAGE_BYTES)
        complete(slab, piece->pages[0], slab->next - offset, refusal);
    slab->next += bytes;
    return true;
}

bool slab_copy(struct slab *slab, struct slab_piece *piece, const char *from, int64_t bytes,
               int *refusal)
{
    pthread_mutex_lock(&slab->lock);
    const bool has_room = append(slab, piece, from, bytes, refusal);
    pthread_mutex_unlock(&slab->lock);
    return has_room;
}

/* The open page is never completed once it has a hole, which any other mapping may come to fill. */
void slab_release(struct slab *slab, struct slab_piece *piece)
{
    pthread_mutex_lock(&slab->lock);
    for (int i = 0; i < 2 && piece->pages[i]; i++) {
        struct slab_page *page = piece->pages[i];
        if (page == slab->open)
            skip(slab, HUGE_PAGE_BYTES - offset_in_page(slab->next));
        slab->huge->asked_bytes -= page->asked_bytes;
        slab->huge->granted_bytes -= page->granted_bytes;
        *page = (struct slab_page){.pieces = page->pieces - 1};
        if (page->pieces == 0)
            free(page);
        piece->pages[i] = NULL;
    }
    pthread_mutex_unlock(&slab->lock);
}
