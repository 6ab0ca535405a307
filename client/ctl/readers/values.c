/* Swaps bytes, rounds float64, unpacks blocks and transposes, for the files that need it. */
#include "client/ctl/readers/values.h"

#include "client/ctl/readers/mapped_file.h"
#include "proto/dtype.h"

#include <math.h>
#include <stdlib.h>

#define CHUNK_ELEMENTS (INT64_C(1) << 19) /* at most 4 MiB of the file */
#define CHUNK_BLOCKS (CHUNK_ELEMENTS / BLOCK_ELEMENTS)

static void swap_bytes(char *to, struct bytes from, size_t element_bytes)
{
    for (size_t at = 0; at < from.count; at += element_bytes)
        for (size_t i = 0; i < element_bytes; i++)
            to[at + i] = from.start[at + element_bytes - 1 - i];
}

static bool round_to_f32(char *to, struct bytes from, bool is_big_endian, struct problem *problem)
{
    for (size_t at = 0; at < from.count; at += sizeof(double), to += sizeof(float)) {
        union {
            uint64_t bits;
            double value;
        } wide;
        memcpy(&wide, from.start + at, sizeof wide);
        wide.bits = is_big_endian ? be64toh(wide.bits) : le64toh(wide.bits);
        float narrow = (float)wide.value;
        if (isinf(narrow) && !isinf(wide.value))
            return PROBLEM(problem, "the value %g is too large for f32; scale the matrix down",
                           wide.value);
        memcpy(to, &narrow, sizeof narrow);
    }
    return true;
}

/* The file's pages are released as the copy grows, so the two together never take much more memory
 * than the tensor alone would. */
static bool convert(char *to, const struct tensor *tensor, struct problem *problem)
{
    size_t to_bytes = dtype_bytes(tensor->dtype);
    size_t from_bytes = tensor->is_f64 ? sizeof(double) : to_bytes;
    for (int64_t done = 0; done < tensor->elements; done += CHUNK_ELEMENTS) {
        int64_t left = tensor->elements - done;
        struct bytes chunk = {tensor->data.start + done * from_bytes,
                              (left < CHUNK_ELEMENTS ? left : CHUNK_ELEMENTS) * from_bytes};
        if (!tensor->is_f64)
            swap_bytes(to + done * to_bytes, chunk, to_bytes);
        else if (!round_to_f32(to + done * to_bytes, chunk, tensor->is_big_endian, problem))
            return false;
        mapped_file_release(chunk);
    }
    return true;
}

/* Blocks too are unpacked a chunk at a time, so that the file's pages can be released. */
static struct bytes chunk_of_blocks(const struct tensor *tensor, int64_t first)
{
    struct bytes rest = bytes_after(tensor->data, first * tensor->blocks->bytes);
    size_t most = CHUNK_BLOCKS * tensor->blocks->bytes;
    return (struct bytes){rest.start, rest.count < most ? rest.count : most};
}

static bool read_blocks(struct values *values, const struct tensor *tensor, struct problem *problem)
{
    int64_t count = tensor->elements / BLOCK_ELEMENTS;
    size_t integer_bytes = tensor->blocks->bytes - BLOCK_SCALE_BYTES;
    values->dtype = tensor->blocks->dtype;
    values->data = values->copy = malloc(count * integer_bytes);
    values->scales = malloc(count * sizeof *values->scales);
    if (!values->copy || !values->scales)
        return OUT_OF_MEMORY(problem);
    for (int64_t done = 0; done < count; done += CHUNK_BLOCKS) {
        struct bytes chunk = chunk_of_blocks(tensor, done);
        blocks_separate(tensor->blocks, chunk, values->copy + done * integer_bytes,
                        values->scales + done);
        mapped_file_release(chunk);
    }
    return true;
}

bool values_read_expanded(struct values *values, const struct tensor *tensor,
                          struct problem *problem)
{
    float *expanded = malloc(tensor->elements * sizeof *expanded);
    if (!expanded)
        return OUT_OF_MEMORY(problem);
    values->dtype = AMXGEMM_F32;
    values->data = values->copy = (char *)expanded;
    for (int64_t done = 0; done < tensor->elements / BLOCK_ELEMENTS; done += CHUNK_BLOCKS) {
        struct bytes chunk = chunk_of_blocks(tensor, done);
        blocks_expand(tensor->blocks, chunk, expanded + done * BLOCK_ELEMENTS);
        mapped_file_release(chunk);
    }
    return true;
}

bool values_read(struct values *values, const struct tensor *tensor, struct problem *problem)
{
    if (tensor->blocks)
        return read_blocks(values, tensor, problem);
    values->data = tensor->data.start;
    values->dtype = tensor->dtype;
    if (tensor->elements == 0 || !(tensor->is_f64 || tensor->is_big_endian))
        return true;
    values->data = values->copy = malloc(tensor->elements * dtype_bytes(tensor->dtype));
    return values->copy ? convert(values->copy, tensor, problem) : OUT_OF_MEMORY(problem);
}

bool values_read_by_rows(struct values *values, const struct tensor *tensor,
                         struct problem *problem)
{
    if (!values_read(values, tensor, problem))
        return false;
    if (tensor->elements == 0 || !tensor->is_column_major)
        return true;

    int64_t size = dtype_bytes(tensor->dtype);
    char *by_rows = malloc(tensor->elements * size);
    if (!by_rows)
        return OUT_OF_MEMORY(problem);
    for (int64_t row = 0; row < tensor->rows; row++)
        for (int64_t column = 0; column < tensor->columns; column++)
            memcpy(by_rows + (row * tensor->columns + column) * size,
                   values->data + (column * tensor->rows + row) * size, size);
    free(values->copy);
    values->data = values->copy = by_rows;
    return true;
}

void values_destroy(struct values *values)
{
    free(values->copy);
    free(values->scales);
}
