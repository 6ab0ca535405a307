/* Whether a list of ops gives the same results when it is run again after any part of it. */
#ifndef LIB_REPEAT_H
#define LIB_REPEAT_H

#include "proto/extent.h"
#include "proto/wire.h"

enum role {
    ROLE_A,
    ROLE_C,
    ROLE_A_SCALES, /* these three are optional */
    ROLE_BIAS,
    ROLE_MUL,
    ROLES
};

/* Of each of an op's matrices. One that is absent has no rows. */
struct footprint {
    struct extent of[ROLES];
};

static inline struct wire_matrix *role_place(const struct wire_op *op, enum role role)
{
    const struct wire_matrix *places[ROLES] = {&op->a, &op->c, &op->a_scales, &op->bias, &op->mul};
    return (struct wire_matrix *)places[role];
}

/* Matrices in the segment `restorable` do not count, since they can be copied there again. */
bool repeat_is_safe(const struct wire_op *ops, const struct footprint *footprints, size_t count,
                    uint64_t restorable);

#endif
