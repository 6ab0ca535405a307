/* Checks the description of a weight or a stack, and has it offered. */
#include "client/lib/register.h"

#include "client/lib/argument.h"
#include "client/lib/block_quantiser.h"
#include "client/lib/fp8.h"
#include "client/lib/groups.h"
#include "client/lib/offer.h"
#include "proto/dtype.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    FIRST_DESC_BYTES = offsetof(amxgemm_weight_desc, activation_bits)
};

/* ---- Checking the description ---------------------------------------------------------------- */

static amxgemm_status check_memory(amxgemm_client *client, const void *start,
                                   const struct matrix_shape *shape, struct extent *extent)
{
    amxgemm_status status = argument_measure(extent, shape);
    if (status != AMXGEMM_OK)
        return status;
    return memory_locate(&client->memory, start, extent, shape->names->matrix,
                         &(struct wire_matrix){0});
}

static amxgemm_status check_whole_blocks(const char *field, int64_t elements, amxgemm_dtype dtype)
{
    if (number_is_in_blocks(dtype) && elements % number_block(dtype).elements != 0)
        return ERROR(INVALID, "%s %" PRId64 " is not a multiple of %" PRId64 ", the block of %s",
                     field, elements, number_block(dtype).elements, dtype_name(dtype));
    return AMXGEMM_OK;
}

/* Turns a shape in a block type's elements into one in bytes. */
static amxgemm_status import_blocks(struct matrix_shape *shape, const amxgemm_weight_desc *desc)
{
    if (desc->layout != AMXGEMM_NK)
        return ERROR(INVALID, "the blocks of %s run along k, so layout must be AMXGEMM_NK",
                     dtype_name(desc->dtype));
    amxgemm_status status;
    if ((status = check_whole_blocks("k", desc->k, desc->dtype)) ||
        (status = check_whole_blocks("ld", desc->ld, desc->dtype)))
        return status;
    shape->dtype = AMXGEMM_U8;
    if (desc->ld != 0 && desc->ld < desc->k)
        return AMXGEMM_OK; /* to be reported as it is */
    if (desc->k > INT64_MAX / 2 || desc->ld > INT64_MAX / 2)
        return ERROR(INVALID,
                     "the size of data overflows 64 bits: k is %" PRId64 " and ld %" PRId64,
                     desc->k, desc->ld);
    shape->columns = number_row_bytes(desc->dtype, desc->k);
    shape->ld = number_row_bytes(desc->dtype, desc->ld);
    return AMXGEMM_OK;
}

static amxgemm_status import_data(amxgemm_client *client, struct source *source,
                                  const amxgemm_weight_desc *desc)
{
    static const struct matrix_names names[] = {
        [AMXGEMM_NK] = {"data", "n", "k", "ld", "dtype"},
        [AMXGEMM_KN] = {"data", "k", "n", "ld", "dtype"},
    };
    if (desc->layout > AMXGEMM_KN)
        return ERROR(INVALID, "layout %d is neither AMXGEMM_NK nor AMXGEMM_KN", (int)desc->layout);
    if (desc->n < 1 || desc->k < 1)
        return ERROR(INVALID, "n %" PRId64 " and k %" PRId64 " must be at least 1", desc->n,
                     desc->k);

    bool by_channel = desc->layout == AMXGEMM_NK;
    struct matrix_shape shape = {&names[desc->layout], by_channel ? desc->n : desc->k,
                                 by_channel ? desc->k : desc->n, desc->ld, desc->dtype};
    /* As bytes, unless ld is wrong and should be reported as it is. */
    if (desc->dtype == AMXGEMM_S4) {
        shape.dtype = AMXGEMM_U8;
        if (shape.ld == 0 || shape.ld >= shape.columns) {
            shape.columns -= shape.columns / 2;
            shape.ld -= shape.ld / 2;
        }
    }
    struct extent extent;
    amxgemm_status status;
    if ((number_is_in_blocks(desc->dtype) && (status = import_blocks(&shape, desc))) ||
        (status = check_memory(client, desc->data, &shape, &extent)))
        return status;
    *source = (struct source){
        .data = desc->data,
        .n = desc->n,
        .k = desc->k,
        .row_bytes = number_row_bytes(desc->dtype, desc->k),
        .stride_bytes = extent.stride_bytes,
        .dtype = desc->dtype,
        .store_as = desc->store_as ? desc->store_as : desc->dtype,
        .layout = desc->layout,
    };
    return AMXGEMM_OK;
}

static bool is_quantised(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_S8 || dtype == AMXGEMM_S4 || dtype == AMXGEMM_F8_E4M3;
}

static amxgemm_status check_type(const char *field, amxgemm_dtype dtype)
{
    if (!dtype_is_known(dtype))
        return ERROR(INVALID, "%s %d is not a type", field, (int)dtype);
    if (!number_is_floating(dtype) && !is_quantised(dtype) && !number_is_in_blocks(dtype))
        return ERROR(
            UNSUPPORTED,
            "weights of %s %s are not supported; use f32, bf16, f16, s8, s4, fp8 or a block type",
            field, dtype_name(dtype));
    return AMXGEMM_OK;
}

static amxgemm_status check_conversion(const struct source *source)
{
    if (!number_is_in_blocks(source->store_as) || source->store_as == source->dtype)
        return AMXGEMM_OK;
    if (!block_quantiser_makes(source->store_as))
        return ERROR(UNSUPPORTED, "%s cannot be stored as %s; of the block types, use q4_k or q6_k",
                     dtype_name(source->dtype), dtype_name(source->store_as));
    return check_whole_blocks("k", source->k, source->store_as);
}

static amxgemm_status import_groups(struct source *source, const amxgemm_weight_desc *desc)
{
    if (desc->group_size < 0)
        return ERROR(INVALID, "group_size %" PRId64 " is negative", desc->group_size);
    if (!is_quantised(source->dtype) && desc->scales)
        return ERROR(INVALID, "scales are for s8, s4 and fp8 data, but dtype is %s",
                     dtype_name(source->dtype));
    if (source->dtype != AMXGEMM_S8 && source->dtype != AMXGEMM_S4 && desc->zero_points)
        return ERROR(INVALID, "zero_points are for s8 and s4 data, but dtype is %s",
                     dtype_name(source->dtype));
    if (!is_quantised(source->dtype) && !is_quantised(source->store_as) && desc->group_size)
        return ERROR(INVALID, "group_size %" PRId64 " needs a dtype or store_as of s8, s4 or fp8",
                     desc->group_size);

    bool has_groups = desc->group_size > 0 && desc->group_size < source->k;
    if (has_groups && desc->group_size % SCALING_GROUP_UNIT != 0)
        return ERROR(UNSUPPORTED, "group_size %" PRId64 " is not a multiple of %d",
                     desc->group_size, SCALING_GROUP_UNIT);
    source->group_size = has_groups ? desc->group_size : source->k;
    source->groups = (source->k - 1) / source->group_size + 1;
    source->scales = desc->scales;
    source->zero_points = desc->zero_points;
    if (!is_quantised(source->store_as))
        return AMXGEMM_OK;

    bool is_new = source_is_requantised(source);
    bool has_zero_points = is_new ? source->store_as == AMXGEMM_S4 : desc->zero_points != NULL;
    bool has_scales = is_new || desc->scales || source->store_as == AMXGEMM_F8_E4M3;
    source->stored = (struct scaling){
        .group_size = has_groups ? (uint32_t)desc->group_size : 0,
        .traits =
            (has_scales ? SCALING_HAS_SCALES : 0) | (has_zero_points ? SCALING_HAS_ZERO_POINTS : 0),
    };
    return AMXGEMM_OK;
}

static amxgemm_status import_activation_bits(struct source *source, const amxgemm_weight_desc *desc)
{
    const int64_t bits = desc->activation_bits;
    const bool is_floating = number_is_floating(source->store_as);
    if (bits != 0 && bits != 8 && bits != 16 && bits != 32)
        return ERROR(INVALID, "activation_bits %" PRId64 " is not 8, 16, 32 or 0", bits);
    if (bits == 32 ? source->store_as != AMXGEMM_BF16 : bits != 0 && is_floating)
        return ERROR(INVALID, "activation_bits %" PRId64 " is for %s weights, not for %s", bits,
                     bits == 32 ? "bf16" : "quantised", dtype_name(source->store_as));
    if (bits != 0)
        source->stored.traits |= bits == 8 ? SCALING_NARROW_A : SCALING_WIDE_A;
    else if (!is_floating)
        source->stored.traits |= SCALING_ANY_A;
    return AMXGEMM_OK;
}

static amxgemm_status check_scales(amxgemm_client *client, const struct source *source)
{
    static const struct matrix_names scales = {"scales", "n", "groups", "groups", "dtype"};
    static const struct matrix_names zero_points = {"zero_points", "n", "groups", "groups",
                                                    "dtype"};
    struct matrix_shape floats = {&scales, source->n, source->groups, 0, AMXGEMM_F32};
    struct matrix_shape bytes = {&zero_points, source->n, source->groups, 0, AMXGEMM_S8};
    struct extent extent;
    amxgemm_status status;
    if ((source->scales && (status = check_memory(client, source->scales, &floats, &extent))) ||
        (source->zero_points &&
         (status = check_memory(client, source->zero_points, &bytes, &extent))))
        return status;
    const bool is_fp8 = source->dtype == AMXGEMM_F8_E4M3;
    const float most = is_fp8 ? FLT_MAX / FP8_MAX : FLT_MAX;
    for (int64_t i = 0; source->scales && i < source->n * source->groups; i++)
        if (!(fabsf(source->scales[i]) <= most))
            return ERROR(INVALID, "scales[%" PRId64 "][%" PRId64 "] is %g, and must be finite%s",
                         i / source->groups, i % source->groups, source->scales[i],
                         is_fp8 ? " even times 448" : "");
    return AMXGEMM_OK;
}

static amxgemm_status import_group_index(amxgemm_client *client, struct source *source,
                                         const int32_t *group_index)
{
    static const struct matrix_names names = {"group_index", "rows", "k", "k", "dtype"};
    struct matrix_shape shape = {&names, 1, source->k, 0, AMXGEMM_S32};
    source->group_index = (const unaligned_u32 *)group_index;
    if (!group_index)
        return AMXGEMM_OK;
    if (source->dtype != AMXGEMM_S8 && source->dtype != AMXGEMM_S4)
        return ERROR(INVALID, "group_index is for s8 and s4 data, but dtype is %s",
                     dtype_name(source->dtype));
    amxgemm_status status = check_memory(client, group_index, &shape, &(struct extent){0});
    return status == AMXGEMM_OK ? groups_check_index(source) : status;
}

/* The source borrows what the desc points to. */
static amxgemm_status import_desc(amxgemm_client *client, struct source *source,
                                  const amxgemm_weight_desc *desc)
{
    amxgemm_status status;
    if ((desc->name && (status = argument_check_name(desc->name))) ||
        (status = import_data(client, source, desc)) ||
        (status = check_type("dtype", source->dtype)) ||
        (status = check_type("store_as", source->store_as)) ||
        (status = check_conversion(source)) || (status = import_groups(source, desc)) ||
        (status = import_activation_bits(source, desc)) ||
        (status = import_group_index(client, source, desc->group_index)))
        return status;
    return check_scales(client, source);
}

amxgemm_status register_import(amxgemm_weight_desc *ours, const amxgemm_weight_desc *theirs)
{
    return argument_import(ours, sizeof *ours, theirs, FIRST_DESC_BYTES, "amxgemm_weight_desc");
}

static amxgemm_status import_weight(amxgemm_client *client, struct source *source,
                                    const amxgemm_weight_desc *theirs)
{
    amxgemm_weight_desc ours;
    amxgemm_status status = register_import(&ours, theirs);
    return status == AMXGEMM_OK ? import_desc(client, source, &ours) : status;
}

static amxgemm_status check_alike(const struct source *expert, const struct source *first)
{
    if (expert->n != first->n || expert->k != first->k)
        return ERROR(INVALID,
                     "it is %" PRId64 " x %" PRId64 ", and the first is %" PRId64 " x %" PRId64,
                     expert->n, expert->k, first->n, first->k);
    if (expert->dtype != first->dtype || expert->store_as != first->store_as)
        return ERROR(INVALID, "it is %s stored as %s, and the first is %s stored as %s",
                     dtype_name(expert->dtype), dtype_name(expert->store_as),
                     dtype_name(first->dtype), dtype_name(first->store_as));
    if (memcmp(&expert->stored, &first->stored, sizeof first->stored) != 0)
        return ERROR(INVALID, "it differs from the first in group_size, in activation_bits, or in "
                              "which tables it has");
    return AMXGEMM_OK;
}

static amxgemm_status import_experts(amxgemm_client *client, struct source *sources,
                                     const amxgemm_weight_desc *experts, size_t count)
{
    amxgemm_status status = import_weight(client, sources, experts);
    size_t i = 0;
    while (status == AMXGEMM_OK && ++i < count) {
        const amxgemm_weight_desc *desc =
            (const amxgemm_weight_desc *)((const char *)experts + i * experts->struct_size);
        if (desc->struct_size != experts->struct_size)
            status = ERROR(INVALID, "struct_size %zu differs from the first expert's %zu",
                           desc->struct_size, experts->struct_size);
        else if ((status = import_weight(client, &sources[i], desc)) == AMXGEMM_OK)
            status = check_alike(&sources[i], sources);
    }
    if (status != AMXGEMM_OK)
        error_prefix("expert %zu", i);
    else
        groups_choose_storage(sources, (int64_t)count);
    return status;
}

/* ---- The calls ------------------------------------------------------------------------------- */

/* `experts` is 0 unless it is a stack. The items are the caller's to free, even after a failure. */
static amxgemm_status import_sources(amxgemm_client *client, const amxgemm_weight_desc *desc,
                                     size_t experts, struct sources *sources)
{
    *sources = (struct sources){.count = experts ? (int64_t)experts : 1, .is_stack = experts > 0};
    if (experts > WIRE_MAX_EXPERTS)
        return ERROR(LIMIT, "count %zu is over the limit of %d experts", experts, WIRE_MAX_EXPERTS);
    if (!(sources->items = malloc(sources->count * sizeof *sources->items)))
        return ERROR(NO_MEMORY, "cannot allocate the records of %zu experts", experts);
    if (experts > 0)
        return import_experts(client, sources->items, desc, experts);
    amxgemm_status status = import_weight(client, sources->items, desc);
    if (status == AMXGEMM_OK)
        groups_choose_storage(sources->items, 1);
    return status;
}

amxgemm_status register_weight(amxgemm_client *client, struct destination destination,
                               const amxgemm_weight_desc *desc, size_t experts, uint64_t *id)
{
    struct sources sources;
    amxgemm_status status = import_sources(client, desc, experts, &sources);
    if (status == AMXGEMM_OK)
        status = offer_sources(client, &sources, destination, id);
    free(sources.items);
    return status;
}

amxgemm_status amxgemm_hash(amxgemm_client *client, const amxgemm_weight_desc *desc, size_t experts,
                            uint8_t out[16])
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    struct sources sources = {0};
    amxgemm_status status;
    if (!(status = client_check(client)) &&
        !(status = import_sources(client, desc, experts, &sources)))
        status = upload_hash(&sources, out);
    free(sources.items);
    return status;
}

static amxgemm_status register_loose(amxgemm_client *client, const amxgemm_weight_desc *desc,
                                     size_t experts, amxgemm_weight_id *out)
{
    amxgemm_weight_desc ours;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = register_import(&ours, desc)))
        return status;
    const struct destination destination = {.name = ours.name, .flags = ours.flags};
    return register_weight(client, destination, desc, experts, out);
}

amxgemm_status amxgemm_register(amxgemm_client *client, const amxgemm_weight_desc *desc,
                                amxgemm_weight_id *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    return register_loose(client, desc, 0, out);
}

amxgemm_status amxgemm_register_stack(amxgemm_client *client, const amxgemm_weight_desc *experts,
                                      size_t count, amxgemm_weight_id *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    if (count == 0)
        return ERROR(INVALID, "count is 0; a stack needs at least 1 expert");
    return register_loose(client, experts, count, out);
}

amxgemm_status register_bytes(amxgemm_client *client, struct destination destination,
                              const void *data, int64_t bytes, uint64_t *id)
{
    struct source source = {
        .data = data,
        .n = bytes,
        .k = 1,
        .row_bytes = 1,
        .stride_bytes = 1,
        .dtype = AMXGEMM_U8,
        .store_as = AMXGEMM_U8,
    };
    return offer_sources(client, &(struct sources){&source, 1, false}, destination, id);
}
