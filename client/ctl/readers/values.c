/* Swaps bytes, converts float64 and integers, unpacks blocks and transposes, for the files that
 * need it. */
#include "client/ctl/readers/values.h"

#include "client/ctl/readers/mapped_file.h"
#include "client/lib/fp8.h"
#include "proto/blocks.h"
#include "proto/dtype.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define CHUNK_ELEMENTS (INT64_C(1) << 19) /* at most 4 MiB of the file */

/* ---- Tensors --------------------------------------------------------------------------------- */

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

/* A long double holds any 64-bit integer. */
static bool integers_to_f32(char *to, struct bytes from, const struct tensor *tensor,
                            struct problem *problem)
{
    const size_t size = tensor->element_bytes;
    const size_t spare_bits = (sizeof(uint64_t) - size) * CHAR_BIT;
    for (size_t at = 0; at < from.count; at += size, to += sizeof(float)) {
        uint64_t bits = bytes_number(bytes_after(from, at), size);
        bits = tensor->is_big_endian ? __builtin_bswap64(bits) : bits << spare_bits;
        const long double value = tensor->integers == INTEGERS_SIGNED
                                      ? (long double)((int64_t)bits >> spare_bits)
                                      : (long double)(bits >> spare_bits);
        const float narrow = (float)value;
        if ((long double)narrow != value)
            return PROBLEM(problem,
                           "no type that the daemon has holds the integer %.0Lf exactly; to round "
                           "it, save the array as float32",
                           value);
        memcpy(to, &narrow, sizeof narrow);
    }
    return true;
}

/* The file's pages are released as the copy grows, so the two together never take much more memory
 * than the tensor alone would. */
static bool convert(struct values *values, const struct tensor *tensor, struct problem *problem)
{
    const size_t from_bytes = tensor->element_bytes;
    for (int64_t done = 0; done < tensor->elements; done += CHUNK_ELEMENTS) {
        char *to = values->copy + done * dtype_bytes(values->dtype);
        int64_t left = tensor->elements - done;
        struct bytes chunk = {tensor->data.start + done * from_bytes,
                              (left < CHUNK_ELEMENTS ? left : CHUNK_ELEMENTS) * from_bytes};
        if (!tensor->is_f64 && !tensor->integers)
            swap_bytes(to, chunk, from_bytes);
        else if (!(tensor->integers ? integers_to_f32(to, chunk, tensor, problem)
                                    : round_to_f32(to, chunk, tensor->is_big_endian, problem)))
            return false;
        mapped_file_release(chunk);
    }
    return true;
}

bool values_read(struct values *values, const struct tensor *tensor, struct problem *problem)
{
    values->data = tensor->data.start;
    values->dtype = tensor->integers ? AMXGEMM_F32 : tensor->dtype;
    if (tensor->elements == 0 || !(tensor->is_f64 || tensor->is_big_endian || tensor->integers))
        return true;
    values->data = values->copy = malloc(tensor->elements * dtype_bytes(values->dtype));
    return values->copy ? convert(values, tensor, problem) : OUT_OF_MEMORY(problem);
}

/* In Fortran's order, the first index runs fastest. */
static bool reorder(struct values *values, const struct tensor *tensor, int64_t size,
                    struct problem *problem)
{
    if (tensor->elements == 0 || !tensor->is_column_major)
        return true;
    char *by_rows = malloc(tensor->elements * size);
    if (!by_rows)
        return OUT_OF_MEMORY(problem);
    for (int64_t from = 0; from < tensor->elements; from++) {
        int64_t to = 0;
        for (int64_t axis = 0, rest = from; axis < tensor->rank; rest /= tensor->shape[axis++])
            to = to * tensor->shape[axis] + rest % tensor->shape[axis];
        memcpy(by_rows + to * size, values->data + from * size, size);
    }
    free(values->copy);
    values->data = values->copy = by_rows;
    return true;
}

bool values_read_by_rows(struct values *values, const struct tensor *tensor,
                         struct problem *problem)
{
    return values_read(values, tensor, problem) &&
           reorder(values, tensor, dtype_bytes(values->dtype), problem);
}

bool values_read_bytes(struct values *values, const struct tensor *tensor, struct problem *problem)
{
    values->data = tensor->data.start;
    if (tensor->is_big_endian && tensor->elements > 0) {
        const bool is_complex = strncmp(tensor->type_name, "complex", strlen("complex")) == 0;
        values->data = values->copy = malloc(tensor->data.count);
        if (!values->copy)
            return OUT_OF_MEMORY(problem);
        swap_bytes(values->copy, tensor->data, tensor->element_bytes / (is_complex ? 2 : 1));
    }
    return reorder(values, tensor, tensor->element_bytes, problem);
}

void values_narrow(struct values *values, int64_t count)
{
    const unaligned_f32 *wide = (const unaligned_f32 *)values->copy;
    for (int64_t i = 0; i < count; i++)
        if (wide[i] < INT8_MIN || wide[i] > INT8_MAX)
            return;
    for (int64_t i = 0; i < count; i++)
        values->copy[i] = (char)(int8_t)wide[i];
    values->dtype = AMXGEMM_S8;
}

void values_destroy(struct values *values)
{
    free(values->copy);
    free(values->scales);
    free(values->zero_points);
    free(values->group_index);
}

/* ---- Q8_0 and Q4_0 --------------------------------------------------------------------------- */

amxgemm_dtype values_integers_of(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_Q8_0 ? AMXGEMM_S8 : dtype == AMXGEMM_Q4_0 ? AMXGEMM_S4 : 0;
}

bool values_separate(struct values *values, struct problem *problem)
{
    const amxgemm_dtype given = values->dtype;
    const int64_t count = values->n * values->k / BLOCK_ELEMENTS;
    const int64_t chunk_blocks = CHUNK_ELEMENTS / BLOCK_ELEMENTS;
    const int64_t block_bytes = number_block(given).bytes;
    const int64_t integer_bytes = number_row_bytes(values_integers_of(given), BLOCK_ELEMENTS);
    const char *block = values->data;
    values->dtype = values_integers_of(given);
    values->group_size = BLOCK_ELEMENTS;
    values->data = values->copy = malloc(count * integer_bytes);
    values->scales = malloc(count * sizeof *values->scales);
    if (!values->copy || !values->scales)
        return OUT_OF_MEMORY(problem);
    for (int64_t i = 0; i < count; i++, block += block_bytes) {
        struct block_parts parts;
        block_take_apart(&parts, given, (const uint8_t *)block);
        values->scales[i] = f32_from_f16(*(const unaligned_u16 *)parts.scales);
        /* A code counts up from 0, and an integer from minus half the range. */
        for (int64_t j = 0; j < integer_bytes; j++)
            values->copy[i * integer_bytes + j] =
                (char)(given == AMXGEMM_Q8_0
                           ? parts.codes[j] ^ 0x80
                           : (parts.codes[2 * j] | parts.codes[2 * j + 1] << 4) ^ 0x88);
        if (i > 0 && i % chunk_blocks == 0)
            mapped_file_release(
                (struct bytes){block - chunk_blocks * block_bytes, chunk_blocks * block_bytes});
    }
    return true;
}

/* ---- Expanding ------------------------------------------------------------------------------- */

static float code_of(const struct values *values, int64_t channel, int64_t i)
{
    if (values->dtype == AMXGEMM_S4) {
        uint8_t pair = values->data[channel * number_row_bytes(AMXGEMM_S4, values->k) + i / 2];
        return (float)((int8_t)(i % 2 ? pair : pair << 4) >> 4);
    }
    char code = values->data[values->layout == AMXGEMM_NK ? channel * values->k + i
                                                          : i * values->n + channel];
    if (values->dtype == AMXGEMM_S8)
        return (float)(int8_t)code;
    return fp8_is_nan(code) ? NAN : f32_from_fp8(code);
}

static void apply_scales(float *to, const struct values *values)
{
    const int64_t group_size = values->group_size ? values->group_size : values->k;
    const int64_t groups = (values->k - 1) / group_size + 1;
    for (int64_t channel = 0; channel < values->n; channel++) {
        for (int64_t i = 0; i < values->k; i++) {
            const int64_t at =
                channel * groups + (values->group_index ? values->group_index[i] : i / group_size);
            const float zero = values->zero_points ? (float)values->zero_points[at] : 0;
            *to++ = (code_of(values, channel, i) - zero) * values->scales[at];
        }
    }
}

bool values_expand(struct values *values, struct problem *problem)
{
    const int64_t n = values->n, k = values->k;
    float *expanded = malloc(n * k * sizeof *expanded);
    if (!expanded)
        return OUT_OF_MEMORY(problem);
    if (number_is_in_blocks(values->dtype))
        blocks_widen(expanded, values->data, values->dtype, n * k);
    else
        apply_scales(expanded, values);
    values_destroy(values);
    *values =
        (struct values){(char *)expanded, AMXGEMM_F32, AMXGEMM_NK, n, k, .copy = (char *)expanded};
    return true;
}
