/* Some rows of a multiplication, with their own operands, which amxgemm_op describes.
 * A job has one or more groups, and makes one pass over the weight for all of them. */
#ifndef GEMM_ROW_GROUP_H
#define GEMM_ROW_GROUP_H

#include "amxgemm.h"

struct row_group {
    int64_t rows;
    const char *a;
    int64_t a_stride_bytes;
    char *c;
    int64_t c_stride_bytes;
    amxgemm_dtype a_dtype, c_dtype;
    float alpha, beta;
    amxgemm_activation activation;
    int32_t a_zero_point;
    const char *a_scales, *bias, *mul; /* each may be NULL */
    int64_t mul_stride_bytes;
};

/* A place in a job's groups. */
struct row_cursor {
    const struct row_group *group;
    int64_t row;
};

/* The place `rows` further down, which must exist. */
static inline struct row_cursor row_cursor_skip(struct row_cursor cursor, int64_t rows)
{
    for (cursor.row += rows; cursor.row >= cursor.group->rows; cursor.group++)
        cursor.row -= cursor.group->rows;
    return cursor;
}

#endif
