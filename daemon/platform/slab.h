/* Private memory for things that are smaller than a huge page. Its *pieces* lie end to end, and
 * each huge page's worth of them becomes one huge page as soon as it is covered.
 *
 * A piece takes just its own small pages, never moves, and is unmapped by itself. Its neighbours
 * then go back to small pages. Any thread may call. */
#ifndef PLATFORM_SLAB_H
#define PLATFORM_SLAB_H

#include "daemon/platform/mapping.h"

#include <pthread.h>

/* Of the whole huge pages that memory has room for, the bytes that were asked for and granted. */
struct huge_pages {
    _Atomic int64_t asked_bytes, granted_bytes;
};

struct slab {
    pthread_mutex_t lock;
    int64_t region_bytes;    /* the addresses that it takes at a time */
    char *next, *end;        /* those that are left */
    struct slab_page *open;  /* the one that `next` is within; NULL at the start of one */
    struct huge_pages *huge; /* where it counts */
};

/* It starts as zeroes. */
struct slab_piece {
    struct mapping mapping;
    struct slab_page *pages[2]; /* that it lies in; the second may be NULL */
};

/* `region_bytes` are at least two huge pages, and whole ones. */
void slab_init(struct slab *slab, int64_t region_bytes, struct huge_pages *huge);

/* Unmaps the addresses that it has not handed out. Call it once every piece has been released. */
void slab_clear(struct slab *slab);

/* Copies whole pages, fewer than a huge one has, to a new piece. Returns false if there is no
 * memory for that. If a huge page is refused, `*refusal` gets the errno. */
bool slab_copy(struct slab *slab, struct slab_piece *piece, const char *from, int64_t bytes,
               int *refusal);

/* Afterwards its mapping is the caller's to close. */
void slab_release(struct slab *slab, struct slab_piece *piece);

#endif
