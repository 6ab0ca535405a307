/* amxgemmctl read: writes a weight or a tensor to an .npy file, or metadata as it is. */
#include "client/ctl/commands/source.h"
#include "client/ctl/files.h"
#include "client/ctl/interrupt.h"
#include "client/ctl/options.h"
#include "client/ctl/readers/npy.h"
#include "client/lib/fp8.h"
#include "proto/blocks.h"
#include "proto/dtype.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum {
    BATCH_ROWS = 256,
    BATCH_ELEMENTS = 1 << 20 /* a multiple of any block */
};

static bool write_weight(const struct source *source, FILE *stream, struct problem *problem)
{
    const amxgemm_weight_info *weight = &source->weight;
    const int64_t shape[] = {weight->experts, weight->n, weight->k};
    const bool is_stack = weight->experts > 0;
    const int64_t total = (is_stack ? weight->experts : 1) * weight->n;
    npy_write_header(stream, "F32", shape + !is_stack, 2 + is_stack);

    float *values = malloc(BATCH_ROWS * weight->k * sizeof *values);
    bool is_read = values || OUT_OF_MEMORY(problem);
    for (int64_t first = 0; is_read && first < total && !ferror(stream); first += BATCH_ROWS) {
        const int64_t count = total - first < BATCH_ROWS ? total - first : BATCH_ROWS;
        int64_t rows[BATCH_ROWS];
        for (int64_t i = 0; i < count; i++)
            rows[i] = first + i;
        is_read = succeeded(amxgemm_read_rows(source->client, weight->id, rows, count, values),
                            problem) &&
                  interrupt_check(problem);
        if (is_read)
            fwrite(values, sizeof *values, count * weight->k, stream);
    }
    free(values);
    return is_read;
}

/* Any program may have published the entry, and the daemon does not hold it to its shape. */
static bool fits_shape(const amxgemm_entry *entry, struct number_block block)
{
    uint64_t elements = 1, bytes;
    for (int i = 0; i < entry->rank; i++)
        if (__builtin_mul_overflow(elements, entry->shape[i], &elements))
            return false;
    return elements % block.elements == 0 &&
           !__builtin_mul_overflow(elements / block.elements, block.bytes, &bytes) &&
           bytes == entry->bytes;
}

/* Of a type that .npy lacks, but that float32 holds; else 0. */
static amxgemm_dtype type_to_widen(const char *type)
{
    if (strcmp(type, "F8_E4M3") == 0)
        return AMXGEMM_F8_E4M3;
    for (amxgemm_dtype dtype = AMXGEMM_BF16; dtype_is_known(dtype); dtype++)
        if ((dtype == AMXGEMM_BF16 || number_is_in_blocks(dtype)) &&
            strcasecmp(type, dtype_name(dtype)) == 0)
            return dtype;
    return 0;
}

static void widen(float *to, const char *from, amxgemm_dtype dtype, int64_t count)
{
    if (number_is_in_blocks(dtype))
        blocks_widen(to, from, dtype, count);
    else if (dtype == AMXGEMM_BF16)
        number_widen(to, from, dtype, count);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = fp8_is_nan(from[i]) ? NAN : f32_from_fp8(from[i]);
}

/* With a dtype, the values become floats. */
static bool copy_bytes(const struct source *source, amxgemm_dtype dtype, struct number_block block,
                       FILE *stream, struct problem *problem)
{
    const amxgemm_entry *entry = &source->entry;
    const uint64_t batch = BATCH_ELEMENTS / block.elements * block.bytes;
    char *bytes = malloc(batch);
    float *floats = malloc(BATCH_ELEMENTS * sizeof *floats);
    bool is_read = (bytes && floats) || OUT_OF_MEMORY(problem);
    for (uint64_t at = 0; is_read && at < entry->bytes && !ferror(stream); at += batch) {
        const size_t count = entry->bytes - at < batch ? entry->bytes - at : batch;
        const int64_t elements = (int64_t)count / block.bytes * block.elements;
        is_read =
            succeeded(amxgemm_model_read(source->model, entry->name, at, count, bytes), problem) &&
            interrupt_check(problem);
        if (is_read && dtype) {
            widen(floats, bytes, dtype, elements);
            fwrite(floats, sizeof *floats, elements, stream);
        } else if (is_read) {
            fwrite(bytes, 1, count, stream);
        }
    }
    free(bytes);
    free(floats);
    return is_read;
}

static bool write_entry(const struct source *source, FILE *stream, struct problem *problem)
{
    const amxgemm_entry *entry = &source->entry;
    if (entry->kind == AMXGEMM_ENTRY_METADATA)
        return copy_bytes(source, 0, (struct number_block){.elements = 1, .bytes = 1}, stream,
                          problem);

    const amxgemm_dtype dtype = type_to_widen(entry->type);
    const struct number_block block =
        number_is_in_blocks(dtype)
            ? number_block(dtype)
            : (struct number_block){.elements = 1,
                                    .bytes = dtype ? dtype_bytes(dtype)
                                                   : npy_element_bytes(entry->type)};
    if (block.bytes == 0)
        return PROBLEM(problem, "\"%s\" has the type %s, which an .npy file cannot hold",
                       source->name, entry->type);
    if (!fits_shape(entry, block))
        return PROBLEM(problem, "the bytes of \"%s\" are not as many as its shape needs",
                       source->name);
    npy_write_header(stream, dtype ? "F32" : entry->type, entry->shape, entry->rank);
    return copy_bytes(source, dtype, block, stream, problem);
}

static bool write_file(const struct source *source, const char *path, struct problem *problem)
{
    struct output_file file;
    if (!output_file_open(&file, path, problem))
        return PROBLEM_IN(problem, path);
    if ((source->weight.id ? write_weight : write_entry)(source, file.stream, problem))
        return output_file_finish(&file, problem) || PROBLEM_IN(problem, path);
    output_file_discard(&file);
    return false;
}

bool command_read(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    const struct words *models = &options->models;
    struct source source = source_init(client, options->operands.items[0]);
    const bool is_found = models->count > 0
                              ? source_find_in(&source, models->items[models->count - 1], problem)
                              : source_find(&source, "give --model", problem);
    const bool is_read = is_found && write_file(&source, options->operands.items[1], problem);
    amxgemm_model_close(source.model);
    return is_read;
}
