/* Memory mappings, placed so that the kernel can back them with huge pages. */
#ifndef PLATFORM_MAPPING_H
#define PLATFORM_MAPPING_H

#include "daemon/platform/arithmetic.h"

#include <stdbool.h>

#define PAGE_BYTES (4 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)

struct mapping {
    char *base; /* NULL if nothing is mapped */
    int64_t bytes;
    bool is_writable;
    bool is_scrap; /* closing it also frees this part of the file */
    bool is_piece; /* of private memory, which may share a huge page with others */
};

/* These return false and set errno on failure. */

/* Maps part of a file, shared, with PROT_* bits. */
bool mapping_open_file(struct mapping *mapping, int descriptor, int64_t offset, int64_t bytes,
                       int protection);

/* Map private zeroes, which cost nothing until they are touched. The second asks for huge pages. */
bool mapping_open_sparse(struct mapping *mapping, int64_t bytes);
bool mapping_open_private(struct mapping *mapping, int64_t bytes);

/* For the index-th HUGE_PAGE_BYTES of a file mapping: the first makes it one huge page, and the
 * second faults in as much of it as there is. Neither changes a byte. */
bool mapping_make_huge(const struct mapping *mapping, int64_t index);
bool mapping_populate(const struct mapping *mapping, int64_t index);
bool mapping_populate_range(const struct mapping *mapping, int64_t offset, int64_t bytes);

/* Unmaps all but the first `bytes`, which are whole pages. */
void mapping_shrink(struct mapping *mapping, int64_t bytes);

void mapping_close(struct mapping *mapping);

#endif
