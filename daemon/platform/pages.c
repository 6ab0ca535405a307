/* Uses the bare calls. libnuma's own would print their failures, and keep them from us. */
#include "daemon/platform/pages.h"

#include "daemon/platform/mapping.h"
#include "proto/linux.h"

#include <errno.h>
#include <numaif.h>

#define SAMPLE_BYTES (64 * KIB) /* no node has a smaller part of a weight; see gemm/spread.c */

int pages_bind_thread(const struct id_set *nodes)
{
    return set_mempolicy(MPOL_BIND, nodes->words, ID_SET_SIZE) == 0 ? 0 : errno;
}

void pages_prefer(int node)
{
    const struct id_set nodes = id_set_of(node);
    set_mempolicy(MPOL_PREFERRED, nodes.words, ID_SET_SIZE);
}

static bool is_elsewhere(char *page, int node)
{
    int found;
    return get_mempolicy(&found, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR) == 0 && found != node;
}

static int64_t count_strays(char *start, int64_t bytes, int node)
{
    int64_t strays = 0;
    for (int64_t at = 0; at < bytes; at += SAMPLE_BYTES)
        strays += is_elsewhere(start + at, node) ? smaller(bytes - at, SAMPLE_BYTES) : 0;
    return strays == 0 && is_elsewhere(start + bytes - PAGE_BYTES, node) ? PAGE_BYTES : strays;
}

/* It looks first, because a move disturbs every CPU even if it finds nothing to do. Unlike
 * pages_prefer, a move takes room from the node's file cache. */
int64_t pages_move(char *start, int64_t bytes, int node)
{
    if (count_strays(start, bytes, node) == 0)
        return 0;

    /* Any huge page must be broken up, or all of it would go along. That unmaps a memfd's pages,
     * and only mapped ones move. */
    if (bytes < HUGE_PAGE_BYTES) {
        madvise(start, PAGE_BYTES, MADV_COLD);
        madvise(start, bytes, MADV_POPULATE_READ);
    }
    const struct id_set nodes = id_set_of(node);
    mbind(start, bytes, MPOL_BIND, nodes.words, ID_SET_SIZE, MPOL_MF_MOVE);
    mbind(start, bytes, MPOL_DEFAULT, NULL, 0, 0);
    return count_strays(start, bytes, node);
}
