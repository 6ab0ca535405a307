/* Checks on what callers pass in. */
#ifndef LIB_ARGUMENT_H
#define LIB_ARGUMENT_H

#include "proto/extent.h"

#include <stdbool.h>

#define PAGE_BYTES ((size_t)4096)

/* Checks the struct_size that a caller's struct starts with. `first_bytes` is the size with which
 * it was first released. */
amxgemm_status argument_check_size(const void *theirs, size_t first_bytes, const char *type);

/* Copies a caller's struct. It may come from an earlier header, or from a later one if its extra
 * fields are zero. */
amxgemm_status argument_import(void *ours, size_t our_bytes, const void *theirs, size_t first_bytes,
                               const char *type);

/* Fills a caller's struct, whose size has been checked and stays as it is. */
void argument_export(void *theirs, const void *ours, size_t our_bytes);

amxgemm_status argument_check_name(const char *name);

amxgemm_status argument_measure(struct extent *extent, const struct matrix_shape *shape);

/* Checks that both ends of a range of ordinary memory are mapped. That cannot prove a pointer good,
 * but it turns a freed block or a wild size into an error rather than a crash. */
amxgemm_status argument_check_mapped(const void *start, int64_t bytes, const char *what);

#endif
