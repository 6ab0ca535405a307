/* Works out a matrix's shape and groups from its tensors, and refuses any that disagree. */
#include "client/ctl/readers/matrix.h"

#include "proto/number.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

enum {
    USUAL_FP8_BLOCK = 128,
    AWQ_BITS = 4
};

/* ---- What schemes share ---------------------------------------------------------------------- */

static int64_t pieces(int64_t length, int64_t piece)
{
    return (length - 1) / piece + 1;
}

static int64_t words_for(int64_t count, int bits)
{
    return pieces(count * bits, WORD_BITS);
}

static bool check_table(const struct tensor *table, amxgemm_dtype dtype, int64_t rows,
                        int64_t columns, struct problem *problem)
{
    if (table->dtype != dtype)
        return PROBLEM(problem, "\"%s\" has the unexpected type %s", table->name, table->type_name);
    if (table->columns != columns || table->rows != rows || table->elements / columns != rows)
        return PROBLEM(problem,
                       "\"%s\" has %" PRId64 " values in rows of %" PRId64
                       ", but should be %" PRId64 " x %" PRId64,
                       table->name, table->elements, table->columns, rows, columns);
    return true;
}

static bool check_scales(const struct matrix *matrix, struct problem *problem)
{
    const struct tensor *scales = matrix->scales;
    const bool are_exponents = matrix->codes->dtype == AMXGEMM_F8_E4M3 && tensor_is_e8m0(scales);
    if (!are_exponents && (!number_is_floating(scales->dtype) || scales->is_f64))
        return PROBLEM(problem, "its scales \"%s\" are %s, not F32, F16 or BF16", scales->name,
                       scales->type_name);
    return scales->elements > 0 || PROBLEM(problem, "its scales \"%s\" are empty", scales->name);
}

/* How much of `length` each of `count` scales covers. Only a stated size can leave a last group
 * that is shorter. */
static bool divide(int64_t length, int64_t count, int64_t stated, int64_t *size,
                   struct problem *problem)
{
    if (count > 1 && stated > 0 && pieces(length, stated) == count)
        *size = stated;
    else if (length % count == 0)
        *size = length / count;
    else
        return PROBLEM(problem,
                       "%" PRId64 " scales do not divide %" PRId64
                       " values evenly, and config.json gives no size of group that fits",
                       count, length);
    return true;
}

/* The width at which `count` codes fill so many words, or 0. A short row may fit several. */
static int bits_filling(int64_t words, int64_t count, const struct config *config)
{
    const int64_t likeliest_first[] = {config->bits, 4, 8, 2, 3, 5, 6, 7, 1};
    for (size_t i = 0; i < sizeof likeliest_first / sizeof *likeliest_first; i++) {
        const int64_t bits = likeliest_first[i];
        if (bits > 0 && bits <= CHAR_BIT && words_for(count, (int)bits) == words)
            return (int)bits;
    }
    return 0;
}

/* Act-order gives each input a group of its own choosing. Sorting them must leave whole groups. */
static bool check_group_index(struct matrix *matrix, struct problem *problem)
{
    const struct tensor *index = matrix->group_index;
    if (!index)
        return true;
    if (!check_table(index, AMXGEMM_S32, 1, matrix->k, problem))
        return false;
    bool is_unset = true; /* as compressed-tensors leaves it until it is calibrated */
    bool is_in_order = true;
    for (int64_t i = 0; i < matrix->k; i++) {
        is_unset &= tensor_integer(index, i) == -1;
        is_in_order &= tensor_integer(index, i) == i / matrix->group_size;
    }
    matrix->is_reordered = !is_unset && !is_in_order;
    if (!matrix->is_reordered)
        return true;

    int64_t *counts = calloc(matrix->groups, sizeof *counts);
    bool fits = counts || OUT_OF_MEMORY(problem);
    for (int64_t i = 0; fits && i < matrix->k; i++) {
        int64_t group = tensor_integer(index, i);
        fits = (group >= 0 && group < matrix->groups && counts[group] < matrix->group_size &&
                group * matrix->group_size + counts[group]++ < matrix->k) ||
               PROBLEM(problem,
                       "\"%s\" does not make %" PRId64 " groups of %" PRId64 ": input %" PRId64
                       " is in group %" PRId64,
                       index->name, matrix->groups, matrix->group_size, i, group);
    }
    free(counts);
    return fits;
}

/* ---- One value to an element ----------------------------------------------------------------- */

static void take_shape(struct matrix *matrix)
{
    const struct tensor *codes = matrix->codes;
    matrix->slices = codes->rank > 2 ? codes->elements / (codes->rows * codes->columns) : 0;
    matrix->n = matrix->layout == AMXGEMM_NK ? codes->rows : codes->columns;
    matrix->k = matrix->layout == AMXGEMM_NK ? codes->columns : codes->rows;
}

static bool is_all_zero(struct bytes bytes)
{
    for (size_t i = 0; i < bytes.count; i++)
        if (bytes.start[i])
            return false;
    return true;
}

/* The scales lie as the codes do. A table of lower rank is one scale, or one for each output. */
static bool check_bytes(struct matrix *matrix, const struct config *config, struct problem *problem)
{
    const struct tensor *scales = matrix->scales;
    /* Some methods keep two 4-bit codes in each I8, under the same names. */
    if (matrix->codes->dtype == AMXGEMM_S8 && config->method[0] &&
        strcmp(config->method, "compressed-tensors") != 0 && !strstr(config->method, "int8"))
        return PROBLEM(problem, "I8 codes of the method \"%s\" are not supported", config->method);
    take_shape(matrix);
    int64_t slices = matrix->slices ? matrix->slices : 1;
    int64_t each = scales->elements / slices;
    bool is_grid = scales->rank == matrix->codes->rank;
    if (scales->elements % slices != 0 ||
        (is_grid ? each != scales->rows * scales->columns : each != 1 && each != matrix->n))
        return PROBLEM(problem, "the shape of \"%s\" does not fit its own", scales->name);

    bool is_nk = matrix->layout == AMXGEMM_NK;
    matrix->groups = !is_grid ? 1 : is_nk ? scales->columns : scales->rows;
    int64_t usual = matrix->codes->dtype == AMXGEMM_F8_E4M3 ? USUAL_FP8_BLOCK : 0;
    if (!divide(matrix->k, matrix->groups, config->group_size ? config->group_size : usual,
                &matrix->group_size, problem) ||
        !divide(matrix->n, each / matrix->groups,
                config->group_channels ? config->group_channels : usual, &matrix->group_channels,
                problem))
        return false;

    if (matrix->group_channels > 1 && matrix->group_channels < matrix->n &&
        config->group_channels && matrix->group_channels != config->group_channels)
        return PROBLEM(problem, "\"%s\" does not fit config.json's blocks of %" PRId64 " outputs",
                       scales->name, config->group_channels);

    const struct tensor *zeros = matrix->zeros;
    if (zeros && (matrix->codes->dtype != AMXGEMM_S8 || zeros->dtype != AMXGEMM_S8 ||
                  zeros->elements != scales->elements || zeros->columns != scales->columns)) {
        matrix->zeros = NULL;
        if (!is_all_zero(zeros->data))
            return PROBLEM(problem, "\"%s\" is not an I8 zero point for each scale of I8 codes",
                           zeros->name);
    }
    return true;
}

/* ---- Codes in words -------------------------------------------------------------------------- */

static bool check_packed(struct matrix *matrix, const struct config *config,
                         struct problem *problem)
{
    const struct tensor *codes = matrix->codes;
    const struct tensor *scales = matrix->scales;
    const struct tensor *shape = matrix->shape;
    if (!shape || shape->elements != 2 || !(shape->dtype == AMXGEMM_S32 || tensor_is_i64(shape)))
        return PROBLEM(problem, "it has no weight_shape of two integers");
    matrix->n = tensor_integer(shape, 0);
    matrix->k = tensor_integer(shape, 1);
    bool may_fit =
        matrix->n == codes->rows && matrix->k > 0 && matrix->k <= codes->columns * WORD_BITS;
    matrix->bits = may_fit ? bits_filling(codes->columns, matrix->k, config) : 0;
    if (!matrix->bits)
        return PROBLEM(problem,
                       "its %" PRId64 " x %" PRId64 " words are not the %" PRId64 " x %" PRId64
                       " codes that \"%s\" promises",
                       codes->rows, codes->columns, matrix->n, matrix->k, shape->name);

    matrix->groups = scales->rank == 2 ? scales->columns : 1;
    int64_t rows = scales->elements / matrix->groups;
    if (!divide(matrix->k, matrix->groups, config->group_size, &matrix->group_size, problem) ||
        !divide(matrix->n, rows, config->group_channels, &matrix->group_channels, problem))
        return false;

    /* Early versions, and grids of other shapes, leave the zero points unpacked. */
    const struct tensor *zeros = matrix->zeros;
    if (zeros && zeros->dtype == AMXGEMM_S8)
        return check_table(zeros, AMXGEMM_S8, scales->rows, scales->columns, problem) &&
               (zeros->elements == scales->elements ||
                PROBLEM(problem, "\"%s\" has too many dimensions", scales->name));
    return !zeros ||
           check_table(zeros, AMXGEMM_S32, words_for(rows, matrix->bits), matrix->groups, problem);
}

/* In both GPTQ and AWQ, the tables have a row for each group. */
static bool check_group_rows(struct matrix *matrix, const struct config *config,
                             struct problem *problem)
{
    matrix->groups = matrix->scales->rows;
    matrix->group_channels = 1;
    return check_table(matrix->scales, matrix->scales->dtype, matrix->groups, matrix->n, problem) &&
           check_table(matrix->zeros, AMXGEMM_S32, matrix->groups,
                       words_for(matrix->n, matrix->bits), problem) &&
           divide(matrix->k, matrix->groups, config->group_size, &matrix->group_size, problem);
}

static bool zeros_are_all(const struct matrix *matrix, int zero)
{
    for (int64_t group = 0; group < matrix->groups; group++)
        for (int64_t channel = 0; channel < matrix->n; channel++)
            if (matrix_zero_at(matrix, channel, group) != zero)
                return false;
    return true;
}

/* Version 1 stores each zero point less one, and nothing in the tensors says so, unless they are
 * symmetric: then the zero point is known to be half the range. */
static bool find_gptq_version(struct matrix *matrix, const struct config *config,
                              struct problem *problem)
{
    if (strcmp(config->method, "gptq") == 0) {
        matrix->zero_shortfall = strcmp(config->format, "gptq_v2") != 0;
        return !config->format[0] || !matrix->zero_shortfall ||
               strcmp(config->format, "gptq") == 0 ||
               PROBLEM(problem, "its GPTQ format is \"%s\", not gptq or gptq_v2", config->format);
    }
    for (matrix->zero_shortfall = 0; matrix->zero_shortfall <= 1; matrix->zero_shortfall++)
        if (zeros_are_all(matrix, 1 << (matrix->bits - 1)))
            return true;
    return PROBLEM(problem, "the two versions of GPTQ store zero points differently, and no "
                            "config.json or quantize_config.json beside it says that it is either");
}

static bool check_gptq(struct matrix *matrix, const struct config *config, struct problem *problem)
{
    matrix->n = matrix->codes->columns;
    matrix->bits = bits_filling(matrix->zeros->columns, matrix->n, config);
    if (!matrix->bits || matrix->codes->rows * WORD_BITS % matrix->bits != 0)
        return PROBLEM(problem, "no width of code fits both it and \"%s\"", matrix->zeros->name);
    /* Other widths are written in planes of bits. */
    if (matrix->bits != 3 && (matrix->bits == 1 || WORD_BITS % matrix->bits != 0))
        return PROBLEM(problem, "its GPTQ codes have %d bits, not 2, 3, 4 or 8", matrix->bits);
    matrix->k = matrix->codes->rows * WORD_BITS / matrix->bits;
    return check_group_rows(matrix, config, problem) && find_gptq_version(matrix, config, problem);
}

static bool check_awq(struct matrix *matrix, const struct config *config, struct problem *problem)
{
    if (strcmp(config->method, "awq") == 0 && config->format[0] &&
        strcmp(config->format, "gemm") != 0)
        return PROBLEM(problem, "its AWQ version is \"%s\", not gemm", config->format);
    matrix->bits = AWQ_BITS;
    matrix->n = matrix->codes->columns * (WORD_BITS / AWQ_BITS);
    matrix->k = matrix->codes->rows;
    return check_group_rows(matrix, config, problem);
}

static bool check_words(struct matrix *matrix, const struct config *config, struct problem *problem)
{
    if (matrix->codes->dtype != AMXGEMM_S32 || matrix->codes->rank != 2)
        return PROBLEM(problem, "its codes are %" PRId64 "-D %s, not 2-D I32", matrix->codes->rank,
                       matrix->codes->type_name);
    if (!check_scales(matrix, problem))
        return false;
    if (matrix->scheme == SCHEME_PACKED)
        return check_packed(matrix, config, problem);
    if (!matrix->zeros)
        return PROBLEM(problem, "its qzeros are missing");
    return matrix->scheme == SCHEME_GPTQ ? check_gptq(matrix, config, problem)
                                         : check_awq(matrix, config, problem);
}

/* The scales are [n][blocks], or a stack of such. gpt-oss gives the codes one more dimension, for a
 * block's bytes, and compressed-tensors runs a row's blocks together. */
static bool check_mxfp4(struct matrix *matrix, struct problem *problem)
{
    const struct tensor *codes = matrix->codes;
    const struct tensor *scales = matrix->scales;
    const bool rows_fit =
        codes->rank == scales->rank
            ? codes->rows == scales->rows && codes->columns / (MXFP4_BLOCK / 2) == scales->columns
            : codes->rows == scales->columns && codes->columns == MXFP4_BLOCK / 2;
    if (scales->dtype != AMXGEMM_U8 || scales->rank < 2 || scales->rank > 3 || !rows_fit ||
        codes->elements != scales->elements * (MXFP4_BLOCK / 2))
        return PROBLEM(problem, "it is not U8 blocks of %d bytes with a U8 in \"%s\" for each",
                       MXFP4_BLOCK / 2, scales->name);
    matrix->slices = scales->rank > 2 ? scales->elements / (scales->rows * scales->columns) : 0;
    matrix->n = scales->rows;
    matrix->k = scales->columns * MXFP4_BLOCK;
    return !memchr(scales->data.start, UCHAR_MAX, scales->data.count) ||
           PROBLEM(problem, "\"%s\" has a scale of 255, which stands for NaN", scales->name);
}

/* ---- Matrices -------------------------------------------------------------------------------- */

bool matrix_check(struct matrix *matrix, const struct config *config, struct problem *problem)
{
    if (matrix->scheme == SCHEME_NONE) {
        take_shape(matrix);
        return true;
    }
    if (config->unreadable)
        return PROBLEM(
            problem,
            "%s may say how to read its codes, but cannot be read as JSON in UTF-8; mend it, "
            "or download it again",
            config->unreadable);
    if (!matrix->scales)
        return PROBLEM(problem, "its scales are missing; give the whole model's folder");
    if (matrix->scheme == SCHEME_BYTES)
        return check_scales(matrix, problem) && check_bytes(matrix, config, problem);
    if (matrix->scheme == SCHEME_MXFP4)
        return check_mxfp4(matrix, problem);
    return check_words(matrix, config, problem) && check_group_index(matrix, problem);
}
