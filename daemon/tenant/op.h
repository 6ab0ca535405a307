/* One op that has been found fit for the engine. */
#ifndef TENANT_OP_H
#define TENANT_OP_H

#include "daemon/gemm/experts/routing.h"
#include "daemon/tenant/tenant.h"
#include "proto/operands.h"

enum {
    OP_WEIGHTS = 3 /* its weight; and for a layer of experts, any up and down */
};

/* It holds everything that it points to. */
struct admitted_op {
    struct content *contents[OP_WEIGHTS];
    const struct packed_weight *weight; /* the first content's */
    const struct method *method;        /* for this type of A */
    struct segment *segments[ROLES];
    struct row_group rows;
    struct routing routing; /* all zeroes unless the weight is a stack */
    uint64_t fingerprint;   /* of its weights' contents, in order */
    int stage;              /* see stages.h */
};

/* With the commons' lock held. Whether or not it succeeds, the op must then be released. */
bool op_admit(struct admitted_op *admitted, const struct tenant *tenant,
              const struct wire_routed_op *op, struct failure *failure);
void op_release(struct admitted_op *admitted);

/* Makes a weight the op's index-th, and returns what the engine sees of it. */
const struct packed_weight *op_take_weight(struct admitted_op *op, int index,
                                           const struct weight *weight);

static inline struct op_sizes op_sizes_of(const struct admitted_op *op)
{
    return (struct op_sizes){
        .m = op->rows.rows,
        .n = op->weight->n,
        .k = op->weight->k,
        .a_dtype = op->rows.a_dtype,
        .c_dtype = op->rows.c_dtype,
        .experts = op->weight->experts,
        .per_row = op->routing.per_row,
        .down_n = op->routing.down ? op->routing.down->n : 0,
    };
}

/* The factor is odd, so a change in any one item changes the result. */
static inline uint64_t fingerprint_extend(uint64_t fingerprint, uint64_t item)
{
    return fingerprint * UINT64_C(0x9E3779B97F4A7C15) + item;
}

#endif
