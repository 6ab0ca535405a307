/* Names and sizes each of an op's matrices. */
#include "proto/operands.h"

static const struct matrix_names names[ROLES] = {
    [ROLE_A] = {"A", "m", "k", "lda", "a_dtype"},
    [ROLE_C] = {"C", "m", "n", "ldc", "c_dtype"},
    [ROLE_A_SCALES] = {"a_scales", "m", "1", "ld", "dtype"},
    [ROLE_BIAS] = {"bias", "1", "n", "ld", "dtype"},
    [ROLE_MUL] = {"mul", "m", "n", "ldmul", "c_dtype"},
    [ROLE_EXPERTS] = {"experts", "m", "per_row", "ldexperts", "dtype"},
    [ROLE_FACTORS] = {"factors", "m", "per_row", "ldfactors", "dtype"},
    [ROLE_UP_BIAS] = {"up_bias", "1", "n", "ld", "dtype"},
    [ROLE_DOWN_BIAS] = {"down_bias", "1", "n", "ld", "dtype"},
};

static struct matrix_shape shape_of_c(const struct op_sizes *sizes)
{
    struct matrix_shape shape = {&names[ROLE_C], sizes->m, sizes->n, 0, sizes->c_dtype};
    if (sizes->down_n > 0)
        shape.columns = sizes->down_n;
    else if (sizes->per_row > 0 && __builtin_mul_overflow(sizes->m, sizes->per_row, &shape.rows))
        shape.rows = INT64_MAX;
    return shape;
}

/* A table of biases is dense, and so is one long row. */
struct matrix_shape operand_shape(const struct op_sizes *sizes, enum role role)
{
    const int64_t tables = sizes->experts > 0 ? sizes->experts : 1;
    switch (role) {
    case ROLE_A:
        return (struct matrix_shape){&names[role], sizes->m, sizes->k, 0, sizes->a_dtype};
    case ROLE_C:
        return shape_of_c(sizes);
    case ROLE_A_SCALES:
        return (struct matrix_shape){&names[role], sizes->m, 1, 0, AMXGEMM_F32};
    case ROLE_MUL:
        return (struct matrix_shape){&names[role], sizes->m, sizes->n, 0, sizes->c_dtype};
    case ROLE_EXPERTS:
    case ROLE_FACTORS: /* as wide as an index */
        return (struct matrix_shape){&names[role], sizes->m, sizes->per_row, 0, AMXGEMM_S32};
    case ROLE_DOWN_BIAS:
        return (struct matrix_shape){&names[role], 1, tables * shape_of_c(sizes).columns, 0,
                                     AMXGEMM_F32};
    default:
        return (struct matrix_shape){&names[role], 1, tables * sizes->n, 0, AMXGEMM_F32};
    }
}
