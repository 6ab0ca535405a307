/* The shapes of an op's matrices, on which the library and the daemon must agree. */
#ifndef PROTO_OPERANDS_H
#define PROTO_OPERANDS_H

#include "proto/extent.h"
#include "proto/wire.h"

/* All that they depend on. None of it need make sense: extent_measure is the judge. */
struct op_sizes {
    int64_t m, n, k;
    uint32_t a_dtype, c_dtype;
    int64_t experts, per_row; /* 0 without a routing */
    int64_t down_n;           /* 0 unless it is a layer */
};

/* Its ld is 0. */
struct matrix_shape operand_shape(const struct op_sizes *sizes, enum role role);

static inline bool operand_is_required(const struct op_sizes *sizes, enum role role)
{
    return role <= ROLE_C || (role == ROLE_EXPERTS && sizes->per_row > 0);
}

#endif
