/* amxgemmctl matmul: multiplies one .npy file by a weight, into another. */
#include "client/ctl/commands/source.h"
#include "client/ctl/files.h"
#include "client/ctl/options.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/npy.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/values.h"
#include "client/ctl/terminal.h"
#include "proto/dtype.h"

#include <inttypes.h>
#include <stdlib.h>

struct product {
    const char *name, *a_path, *c_path;
    amxgemm_weight_info weight;
    struct bytes a_file;
    struct tensor_list a_tensors;
    const struct tensor *a;
    struct values a_values;
    struct tensor c;
    char *c_values;
};

static bool find_weight(struct product *product, struct source *source, struct problem *problem)
{
    if (!source_find(source, "`amxgemmctl list` has the weights' names", problem))
        return false;
    product->weight = source->weight;
    return source->weight.id ||
           PROBLEM(problem, "\"%s\" is %s, not a weight to multiply by; `amxgemmctl read` gets it",
                   source->name,
                   source->entry.kind == AMXGEMM_ENTRY_TENSOR ? "a plain tensor" : "metadata");
}

static bool check_a(const struct product *product, struct problem *problem)
{
    const struct tensor *a = product->a;
    const amxgemm_weight_info *weight = &product->weight;
    if (a->rank != 1 && a->rank != 2)
        return PROBLEM(problem, "A is %" PRId64 "-D; reshape it to 2-D, or to 1-D for one row",
                       a->rank);
    if (!a->dtype && !a->integers)
        return PROBLEM(problem, "A has type %s; use float32, float16, float64 or an integer type",
                       a->type_name);
    if (a->columns != weight->k)
        return PROBLEM(problem, "A has %" PRId64 " columns, but \"%s\" has k %" PRId64 "%s",
                       a->columns, product->name, weight->k,
                       a->columns == weight->n
                           ? "; A fits its n, so drop it and load it with the other --layout"
                           : "");
    return true;
}

static bool read_a(struct product *product, struct problem *problem)
{
    if (!mapped_file_open(&product->a_file, product->a_path, problem) ||
        !reader_parse(product->a_file, &product->a_tensors, problem))
        return false;
    if (!npy_reader.recognises(product->a_file))
        return PROBLEM(problem, "this is a checkpoint, but A must be an .npy file");
    struct tensor *a = &product->a_tensors.items[0];
    product->a = a;
    if (a->dtype == AMXGEMM_U8 && product->weight.dtype == AMXGEMM_S8)
        a->integers = INTEGERS_NONE;
    if (!check_a(product, problem) || !values_read_by_rows(&product->a_values, product->a, problem))
        return false;
    if (a->integers && product->weight.dtype == AMXGEMM_S8)
        values_narrow(&product->a_values, a->elements);
    if (a->is_f64)
        TELL("%s: rounding float64 to f32", product->a_path);
    return true;
}

static bool allocate_c(struct product *product, amxgemm_dtype dtype, struct problem *problem)
{
    int64_t rows = product->a->rows;
    int64_t columns = product->weight.n;
    size_t row_bytes = columns * dtype_bytes(dtype);
    product->c_values = calloc(rows > 0 ? rows : 1, row_bytes);
    if (!product->c_values)
        return PROBLEM(problem, "no memory for a C of %" PRId64 " x %" PRId64 "; split A", rows,
                       columns);
    product->c = (struct tensor){
        .data = {product->c_values, rows * row_bytes},
        .dtype = dtype,
        .rank = product->a->rank,
        .elements = rows * columns,
        .rows = rows,
        .columns = columns,
    };
    return true;
}

static bool multiply(amxgemm_client *client, const struct product *product, struct problem *problem)
{
    amxgemm_op op = amxgemm_op_init();
    op.weight = product->weight.id;
    op.m = product->a->rows;
    op.a = product->a_values.data;
    op.a_dtype = product->a_values.dtype;
    op.c = product->c_values;
    op.c_dtype = product->c.dtype;
    if (amxgemm_matmul(client, &op) != AMXGEMM_OK)
        return PROBLEM(problem, "cannot multiply %s (%s) by \"%s\": %s", product->a_path,
                       product->a->type_name, product->name, amxgemm_last_error());
    return true;
}

static bool write_c(const struct product *product, struct problem *problem)
{
    struct output_file file;
    if (!output_file_open(&file, product->c_path, problem))
        return false;
    const struct tensor *c = &product->c;
    const int64_t shape[] = {c->rows, c->columns};
    const char *type = c->dtype == AMXGEMM_S32 ? "I32" : c->dtype == AMXGEMM_F16 ? "F16" : "F32";
    npy_write_header(file.stream, type, shape + 2 - c->rank, (int)c->rank);
    fwrite(c->data.start, 1, c->data.count, file.stream);
    return output_file_finish(&file, problem);
}

bool command_matmul(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    struct product product = {
        .name = options->operands.items[0],
        .a_path = options->operands.items[1],
        .c_path = options->operands.items[2],
    };
    struct source source = source_init(client, product.name);
    bool done = find_weight(&product, &source, problem) &&
                (read_a(&product, problem) || PROBLEM_IN(problem, product.a_path)) &&
                allocate_c(&product, options->output_type, problem) &&
                multiply(client, &product, problem) &&
                (write_c(&product, problem) || PROBLEM_IN(problem, product.c_path));
    amxgemm_model_close(source.model);
    free(product.c_values);
    values_destroy(&product.a_values);
    tensor_list_destroy(&product.a_tensors);
    mapped_file_close(product.a_file);
    return done;
}
