/* oneDNN's generated code, presented as kernels. It only fills accumulators: packing, threads and
 * epilogues stay ours. For one thread at a time, except that any may multiply. */
#ifndef GEMM_ONEDNN_ONEDNN_H
#define GEMM_ONEDNN_ONEDNN_H

#include "daemon/gemm/format.h"

/* Generated kernels kept at once. If jobs are using them all, another is refused. */
#define ONEDNN_MAX_VARIANTS 192

struct onednn;

/* What oneDNN can do in the place of one of our kernels. */
struct onednn_offer {
    const struct kernel *kernel; /* NULL if nothing */
    const char *refusal;         /* and then why */

    /* A kernel of our own with the same bits, for tiles that `kernel` turns out to refuse. It is
     * the native one, unless oneDNN cannot follow that one's order of summation. */
    const struct kernel *twin;
};

/* Holds oneDNN to the instruction set, which only the first call in a process can do. It generates
 * nothing yet. Returns NULL when out of memory. */
struct onednn *onednn_create(enum isa isa, unsigned features, int threads);
void onednn_destroy(struct onednn *onednn);

/* The memory that one takes with all its kernels generated. */
int64_t onednn_max_bytes(int threads);

struct onednn_offer onednn_offer(const struct onednn *onednn, const struct kernel *native);

int onednn_variant_count(const struct onednn *onednn);

#endif
