/* Applies --layout, --store-as, --group-size and --activation-bits. The library converts and
 * quantises; this does only what the library cannot be asked for. */
#include "client/ctl/commands/storing.h"

#include "proto/dtype.h"
#include "proto/scaling.h"

#include <inttypes.h>

/* A stack's layout is settled already. */
static bool is_transposed(const struct matrix *matrix, const struct options *options)
{
    return options->layout == AMXGEMM_KN && matrix->slices == 0;
}

/* Scales that do not suit the daemon could only be stored by converting the matrix, which the user
 * has to ask for. */
bool storing_check(const struct matrix *matrix, const struct options *options,
                   struct problem *problem)
{
    const amxgemm_dtype dtype = matrix->codes->dtype;
    const amxgemm_dtype store_as = options->store_as;
    const bool transposes = is_transposed(matrix, options);
    if (transposes && (matrix->scheme != SCHEME_NONE || number_is_in_blocks(dtype)) && !store_as)
        return PROBLEM(problem,
                       "with --layout kn, its scales would run along N; quantised matrices "
                       "are nk, so leave that option out, or else add --store-as");
    if (matrix->groups > 1 && matrix->group_size % SCALING_GROUP_UNIT != 0 && !store_as)
        return PROBLEM(problem,
                       "its groups of %" PRId64 " are not a multiple of %d; add --store-as f32",
                       matrix->group_size, SCALING_GROUP_UNIT);
    if ((store_as ? store_as : dtype) == AMXGEMM_F8_E4M3 && options->activation_bits == 8)
        return PROBLEM(problem, "fp8 takes only 16-bit activations; leave out --activation-bits 8");
    const int64_t k = transposes ? matrix->n : matrix->k;
    if (number_is_in_blocks(store_as) && k % number_block(store_as).elements != 0)
        return PROBLEM(problem,
                       "it has %" PRId64 " inputs, but %s comes in blocks of %" PRId64
                       "; give another --store-as",
                       k, dtype_name(store_as), number_block(store_as).elements);
    return true;
}

/* Unless the options give a size, groups stay as they are. But sixteen levels are too few for more
 * than the least group, unless they were made for it. */
static int64_t group_size_for(const struct values *values, const struct options *options)
{
    if (options->has_group_size)
        return options->group_size;
    bool needs_least = (options->store_as == AMXGEMM_S4 && values->dtype != AMXGEMM_S4) ||
                       number_is_in_blocks(values->dtype) ||
                       values->group_size % SCALING_GROUP_UNIT != 0;
    return options_make_groups(options) && needs_least ? SCALING_GROUP_UNIT : values->group_size;
}

static void transpose(struct values *values)
{
    const int64_t n = values->n;
    values->n = values->k;
    values->k = n;
    values->layout = values->layout == AMXGEMM_NK ? AMXGEMM_KN : AMXGEMM_NK;
}

bool storing_read(const struct matrix *matrix, int64_t slice, const struct options *options,
                  amxgemm_dtype held, struct values *values, struct problem *problem)
{
    const amxgemm_dtype store_as = options->store_as;
    const bool transposes = is_transposed(matrix, options);
    const amxgemm_dtype integers = values_integers_of(matrix->codes->dtype);
    const bool separates = integers && (store_as || held == integers);
    if (!matrix_read(matrix, slice, values, problem) ||
        (separates && !values_separate(values, problem)))
        return false;
    if (matrix->codes->integers && matrix->slices == 0 && store_as == AMXGEMM_S8)
        values_narrow(values, values->n * values->k);

    /* The library has one set of groups for what it is given and what it stores, and they run along
     * K. So codes that are to be grouped in any other way go to it as floats. */
    const int64_t group_size = group_size_for(values, options);
    const bool is_regrouped =
        group_size != values->group_size || values->group_size % SCALING_GROUP_UNIT != 0;
    const bool expands = values->scales ? transposes || is_regrouped
                                        : transposes && number_is_in_blocks(values->dtype);
    if (store_as && expands && !values_expand(values, problem))
        return false;
    values->group_size = values->scales || options_make_groups(options) ? group_size : 0;
    if (transposes)
        transpose(values);
    return true;
}

static amxgemm_dtype given_type(const struct matrix *matrix)
{
    if (matrix->scheme == SCHEME_MXFP4)
        return AMXGEMM_MXFP4;
    if (matrix->bits > 0)
        return matrix->bits <= CHAR_BIT / 2 ? AMXGEMM_S4 : AMXGEMM_S8;
    return matrix->codes->integers ? AMXGEMM_F32 : matrix->codes->dtype;
}

/* This leaves out the padding of panels and pages, and takes a group's tables to be a float. */
int64_t storing_estimate(const struct matrix *matrix, const struct options *options)
{
    const struct values given = {.dtype = given_type(matrix), .group_size = matrix->group_size};
    const amxgemm_dtype stored = options->store_as ? options->store_as : given.dtype;
    const int64_t group_size = group_size_for(&given, options);
    const int64_t elements = matrix->n * matrix->k;
    const bool has_tables = !number_is_floating(stored) && !number_is_in_blocks(stored);
    const int64_t groups = !has_tables ? 0 : group_size ? elements / group_size : matrix->n;
    return number_row_bytes(stored, elements) + groups * (int64_t)sizeof(float);
}

amxgemm_weight_desc storing_describe(const char *name, const struct values *values,
                                     const struct options *options)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.name = name;
    desc.data = values->data;
    desc.n = values->n;
    desc.k = values->k;
    desc.layout = values->layout;
    desc.dtype = values->dtype;
    desc.store_as = options->store_as;
    desc.group_size = values->group_size;
    desc.scales = values->scales;
    desc.zero_points = values->zero_points;
    desc.group_index = values->group_index;
    desc.activation_bits =
        options_activation_bits(options, desc.store_as ? desc.store_as : desc.dtype);
    return desc;
}
