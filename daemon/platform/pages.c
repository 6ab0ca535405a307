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

int64_t pages_count_misplaced_bytes(char *start, int64_t bytes, int node)
{
    int64_t misplaced = 0;
    for (int64_t at = 0; at < bytes; at += SAMPLE_BYTES)
        misplaced += is_elsewhere(start + at, node) ? smaller(bytes - at, SAMPLE_BYTES) : 0;
    if (misplaced == 0 && bytes > 0 && is_elsewhere(start + bytes - PAGE_BYTES, node))
        return PAGE_BYTES;
    return misplaced;
}

void pages_migrate(char *start, int64_t bytes, const struct id_set *nodes)
{
    /* A huge page moves whole, so MADV_COLD splits one that the range is only a part of. Splitting
     * unmaps a memfd's pages, and mbind moves only mapped ones, so they are then mapped again. */
    if (bytes < HUGE_PAGE_BYTES) {
        madvise(start, PAGE_BYTES, MADV_COLD);
        madvise(start, bytes, MADV_POPULATE_READ);
    }
    mbind(start, bytes, MPOL_BIND, nodes->words, ID_SET_SIZE, MPOL_MF_MOVE);
    mbind(start, bytes, MPOL_DEFAULT, NULL, 0, 0);
}
