/* Looks through a weight's tables. */
#include "client/lib/groups.h"

#include "client/lib/error.h"

#include <inttypes.h>
#include <stdlib.h>

amxgemm_status groups_check_index(const struct source *source)
{
    int64_t *members = calloc(source->groups, sizeof *members);
    if (!members)
        return ERROR(NO_MEMORY, "cannot allocate the counts to check group_index with");
    amxgemm_status status = AMXGEMM_OK;
    for (int64_t i = 0; i < source->k && status == AMXGEMM_OK; i++) {
        const int32_t group = (int32_t)source->group_index[i];
        if (group < 0 || group >= source->groups)
            status =
                ERROR(INVALID, "group_index[%" PRId64 "] is %" PRId32 ", and must be 0 to %" PRId64,
                      i, group, source->groups - 1);
        else if (group * source->group_size + ++members[group] > source_group_end(source, group))
            status = ERROR(UNSUPPORTED,
                           "group_index gives group %" PRId32 " more than its %" PRId64 " columns",
                           group, members[group] - 1);
    }
    free(members);
    return status;
}

/* Those of SCALING_SHORT_SCALES that hold every scale exactly. */
static uint32_t short_types(const struct source *source)
{
    uint32_t types = SCALING_SHORT_SCALES;
    for (int64_t j = 0; source->scales && types && j < source->n; j++) {
        uint32_t f16_errors = 0;
        uint32_t bf16_errors = 0;
        for (int64_t i = j * source->groups; i < (j + 1) * source->groups; i++) {
            const float scale = source->scales[i];
            f16_errors |= f32_to_bits(scale) ^ f32_to_bits(f32_from_f16(f16_from_f32(scale)));
            bf16_errors |= f32_to_bits(scale) & 0xFFFF;
        }
        types &= (f16_errors ? 0 : SCALING_F16_SCALES) | (bf16_errors ? 0 : SCALING_BF16_SCALES);
    }
    return types;
}

static bool has_zero_points(const struct source *source)
{
    for (int64_t i = 0; source->zero_points && i < source->n * source->groups; i++)
        if (source->zero_points[i] != 0)
            return true;
    return false;
}

static bool is_scattered(const struct source *source)
{
    for (int64_t i = 0; source->group_index && i < source->k; i++)
        if (source->group_index[i] != i / source->group_size)
            return true;
    return false;
}

void groups_choose_storage(struct source *sources, int64_t count)
{
    const bool has_integers = sources->store_as == AMXGEMM_S8 || sources->store_as == AMXGEMM_S4;
    if (!has_integers || !sources->stored.group_size || source_is_requantised(sources))
        return;
    uint32_t traits = sources->stored.traits;
    uint32_t types = SCALING_SHORT_SCALES;
    bool is_shifted = false;
    for (int64_t i = 0; i < count; i++) {
        types &= short_types(&sources[i]);
        is_shifted |= has_zero_points(&sources[i]);
        traits |= is_scattered(&sources[i]) ? SCALING_REORDERED : 0;
    }
    traits |= types == SCALING_SHORT_SCALES ? SCALING_BF16_SCALES : types;
    if (types && !is_shifted)
        traits &= ~(uint32_t)SCALING_HAS_ZERO_POINTS;
    for (int64_t i = 0; i < count; i++)
        sources[i].stored.traits = traits;
}

void groups_sort_columns(const struct source *source, unaligned_u32 *order, unaligned_u32 *scratch)
{
    for (int64_t group = 0; group < source->groups; group++)
        scratch[group] = (uint32_t)(group * source->group_size);
    for (int64_t i = 0; i < source->k; i++)
        order[scratch[source_group_of(source, i)]++] = (uint32_t)i;
}
