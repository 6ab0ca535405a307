/* One op that has been found fit for the engine. */
#ifndef TENANT_OP_H
#define TENANT_OP_H

#include "daemon/gemm/format.h"
#include "daemon/tenant/tenant.h"

enum {
    OP_MATRICES = 5
};

/* It holds everything that it points to. */
struct admitted_op {
    struct content *content;
    const struct packed_weight *weight; /* the content's */
    const struct method *method;        /* for this type of A */
    struct segment *segments[OP_MATRICES];
    struct row_group rows;
    int stage; /* see stages.h */
};

/* With the commons' lock held. Whether or not it succeeds, the op must then be released. */
bool op_admit(struct admitted_op *admitted, const struct tenant *tenant, const struct wire_op *op,
              struct failure *failure);
void op_release(struct admitted_op *admitted);

#endif
