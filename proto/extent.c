/* Measures matrices without overflow. */
#include "proto/extent.h"

#include "proto/dtype.h"

#include <inttypes.h>
#include <stdio.h>

#define REFUSE(status, ...) (snprintf(why, capacity, __VA_ARGS__), AMXGEMM_ERR_##status)

amxgemm_status extent_measure(struct extent *extent, const struct matrix_shape *shape, char *why,
                              size_t capacity)
{
    const struct matrix_names *names = shape->names;
    int64_t element_bytes = dtype_bytes(shape->dtype);
    int64_t ld = shape->ld ? shape->ld : shape->columns;
    if (!dtype_is_known(shape->dtype))
        return REFUSE(INVALID, "%s %" PRIu32 " is not a type", names->dtype, shape->dtype);
    if (element_bytes == 0)
        return REFUSE(UNSUPPORTED, "%s %s is not supported", names->dtype,
                      dtype_name(shape->dtype));
    if (shape->rows < 0)
        return REFUSE(INVALID, "%s %" PRId64 " is negative", names->rows, shape->rows);
    if (shape->columns < 1)
        return REFUSE(INVALID, "%s %" PRId64 " is less than 1", names->columns, shape->columns);
    if (ld < shape->columns)
        return REFUSE(INVALID, "%s %" PRId64 " is less than %s %" PRId64, names->ld, ld,
                      names->columns, shape->columns);

    int64_t stride_bytes;
    int64_t all_strides;
    if (__builtin_mul_overflow(ld, element_bytes, &stride_bytes) ||
        __builtin_mul_overflow(shape->rows, stride_bytes, &all_strides))
        return REFUSE(INVALID,
                      "the size of %s overflows 64 bits: %s is %" PRId64 " and %s %" PRId64,
                      names->matrix, names->rows, shape->rows, names->ld, ld);

    int64_t row_bytes = shape->columns * element_bytes;
    *extent = (struct extent){
        .rows = shape->rows,
        .row_bytes = row_bytes,
        .stride_bytes = stride_bytes,
        .bytes = shape->rows ? all_strides - stride_bytes + row_bytes : 0,
    };
    return AMXGEMM_OK;
}

amxgemm_status extent_check_within(const struct extent *extent, const char *matrix, uint64_t offset,
                                   uint64_t block_bytes, char *why, size_t capacity)
{
    if (offset <= block_bytes && (uint64_t)extent->bytes <= block_bytes - offset)
        return AMXGEMM_OK;
    return REFUSE(INVALID,
                  "%s takes %" PRId64 " bytes from offset %" PRIu64
                  ", which runs past the end of its block of %" PRIu64,
                  matrix, extent->bytes, offset, block_bytes);
}

bool extents_overlap(const struct extent *first, const struct extent *second, int64_t distance)
{
    if (first->rows == 0 || distance >= first->bytes || distance + second->bytes <= 0)
        return false;
    int64_t start = distance;
    for (int64_t row = 0; row < second->rows; row++, start += second->stride_bytes) {
        int64_t last = start + second->row_bytes - 1;
        if (last < 0 || start >= first->bytes)
            continue;
        /* Of the first's rows that start no later than this row ends, the last reaches furthest. */
        if (last - last % first->stride_bytes + first->row_bytes > start)
            return true;
    }
    return false;
}
