/* What to time: one multiplication, or a model's sequence of them. Values follow from their
 * positions, so every process can make the same operands, and check a result without holding them.
 */
#ifndef BENCH_HARNESS_WORKLOAD_H
#define BENCH_HARNESS_WORKLOAD_H

#include "amxgemm.h"
#include "daemon/platform/mapping.h"

#define WORKLOAD_GROUP_SIZE 64

struct workload {
    amxgemm_dtype a, w, c;
    int64_t m, k, n;
    int64_t a_offset, w_offset; /* where each operand starts in its endless sequence of values */
    bool padded; /* the rows of A and C, to a multiple of 4 KiB, so that they share cache sets */
    amxgemm_dtype store_as; /* 0, or what the daemon is to quantise W to, in groups */
};

/* The strides, in elements. */
int64_t workload_lda(const struct workload *workload);
int64_t workload_ldc(const struct workload *workload);

int64_t workload_a_bytes(const struct workload *workload);
int64_t workload_w_bytes(const struct workload *workload);
int64_t workload_c_bytes(const struct workload *workload);

/* A multiply-add counts as two. */
double workload_operations(const struct workload *workload);

/* Whether two workloads multiply by the same W. */
bool workload_shares_weight(const struct workload *left, const struct workload *right);

/* W is dense and N x K, in a new mapping. */
void workload_fill_a(const struct workload *workload, void *a);
struct mapping workload_create_w(const struct workload *workload);

/* Checks a sample of C, from every row and spread over the columns, against a loop in double. */
bool workload_check(const struct workload *workload, const void *c);

/* The same for a result of ours, which ends the benchmark if it is wrong. */
void workload_require_right(const struct workload *workload, const void *c);

/* Zeroes on huge pages; release them with mapping_close. */
struct mapping workload_allocate(int64_t bytes);

/* The mean seconds of a call, over as many as fill a burst, after one to warm up. */
double workload_time(void (*call)(void *context), void *context);

enum {
    MODEL_MAX_SHAPES = 7,
    MODEL_MAX_WEIGHTS = 4096
};

/* A sequence of multiplications, each by a weight of its own, as in the layers of a model. The
 * weights take the shapes in rotation. All shapes have the same types and M. */
struct model {
    struct workload shapes[MODEL_MAX_SHAPES];
    int shape_count;
    int weights;
    int64_t a_offset; /* tells one process's A from another's */
};

/* Each weight starts one row further into the same values, so one small source holds them all. */
struct workload model_step(const struct model *model, int weight);

/* A workload whose A and C can serve every step, and whose W is the source of every weight. */
struct workload model_envelope(const struct model *model);

/* Where a weight starts in the envelope's W. */
void *model_find_weight(const struct model *model, const struct mapping *source, int weight);

/* Of all the weights. */
int64_t model_bytes(const struct model *model);

static inline struct model model_of(struct workload shape, int weights)
{
    return (struct model){.shapes = {shape}, .shape_count = 1, .weights = weights};
}

#endif
