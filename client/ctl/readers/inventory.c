/* Tells by names and types which tensors belong together.
 *
 * New schemes keep appearing, and codes multiplied without one of their tables give wrong numbers
 * with no other sign. So codes are read only if everything that lies beside them is understood. */
#include "client/ctl/readers/inventory.h"

#include "client/ctl/readers/npy.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/survey.h"
#include "proto/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEAST_STACKED_SIDE = 32 /* longer than a convolution's kernel */
};

/* ---- Codes and their tables ------------------------------------------------------------------ */

/* After the last dot. What comes before is the name of a module. */
static const char *leaf_of(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* The endings of the tensors' names. The first row that fits wins, and a row with no ending for
 * the codes fits only if it finds their scales. */
static const struct naming {
    enum scheme scheme;
    amxgemm_dtype dtype; /* of the codes; 0 for any */
    const char *codes, *result;
    const char *scales, *zeros, *group_index, *shape;
} namings[] = {
    {SCHEME_GPTQ, 0, "qweight", "weight", "scales", "qzeros", "g_idx", NULL},
    {SCHEME_MXFP4, AMXGEMM_U8, "_packed", "", "_scale", NULL, NULL, NULL},
    {SCHEME_PACKED, 0, "_packed", "", "_scale", "_zero_point", "_g_idx", "_shape"},
    {SCHEME_MXFP4, AMXGEMM_U8, "_blocks", "", "_scales", NULL, NULL, NULL},
    {SCHEME_MXFP4, AMXGEMM_U8, ".blocks", "", ".scales", NULL, NULL, NULL},
    {SCHEME_BYTES, AMXGEMM_F8_E4M3, "", "", "_scale_inv", NULL, NULL, NULL},
    {SCHEME_BYTES, AMXGEMM_F8_E4M3, "", "", "_scale", "_zero_point", NULL, NULL},
    {SCHEME_BYTES, AMXGEMM_S8, "", "", "_scale", "_zero_point", NULL, NULL},
    {0},
};

/* Whether its elements are the values themselves, or come with their own scales. */
static bool stands_alone(const struct tensor *tensor)
{
    return number_is_floating(tensor->dtype) || number_is_in_blocks(tensor->dtype) ||
           tensor->integers;
}

static bool is_indexes_or_mask(const struct tensor *tensor)
{
    return (MATCHES(tensor->type_name, "[IU]64", "BOOL") && !MATCHES(tensor->name, "*weight*")) ||
           (!stands_alone(tensor) && MATCHES(tensor->name, "*_ids", "*_index", "*attn*.bias"));
}

static bool may_be_codes(const struct tensor *tensor)
{
    return tensor->rank >= 2 && tensor->elements > 0 && !stands_alone(tensor) &&
           !is_indexes_or_mask(tensor);
}

static const struct tensor *claim(struct entry *entry)
{
    if (!entry)
        return NULL;
    entry->kind = ENTRY_TABLE;
    return entry->tensor;
}

/* Finds the tables that the entry's scheme knows of, and names it. */
static bool gather(struct survey *survey, struct entry *entry)
{
    const struct tensor *codes = entry->tensor;
    const char *name = codes->name;
    entry->matrix.codes = codes;
    for (const struct naming *row = namings; row->scheme && may_be_codes(codes); row++) {
        struct entry *scales = survey_find_kin(survey, name, row->codes, row->scales);
        if (!name_ends_with(name, row->codes) || (row->dtype && row->dtype != codes->dtype) ||
            (!scales && !row->codes[0]))
            continue;
        /* AWQ has GPTQ's names, but packs along N. */
        bool is_awq =
            row->scheme == SCHEME_GPTQ && (strcmp(survey->config->method, "awq") == 0 ||
                                           (scales && scales->tensor->columns != codes->columns));
        entry->matrix = (struct matrix){
            .scheme = is_awq ? SCHEME_AWQ : row->scheme,
            .codes = codes,
            .scales = claim(scales),
            .zeros = claim(survey_find_kin(survey, name, row->codes, row->zeros)),
            .group_index = claim(survey_find_kin(survey, name, row->codes, row->group_index)),
            .shape = claim(survey_find_kin(survey, name, row->codes, row->shape)),
        };
        survey->is_quantised = true;
        char *result;
        int stem_bytes = (int)(strlen(name) - strlen(row->codes));
        entry->name =
            asprintf(&result, "%.*s%s", stem_bytes, name, row->result) < 0 ? NULL : result;
        return entry->name;
    }
    entry->name = strdup(name);
    return entry->name;
}

/* Such tensors concern a layer's inputs and outputs, and leave its weight as it is. */
static bool is_harmless(const char *leaf)
{
    return MATCHES(leaf, "bias", "*_bias", "input_scale*", "input_zero_point", "output_scale",
                   "output_zero_point", "*activation_scale", "[qkv]_scale", "kv_scale");
}

/* `rest` is a name within the codes' module. In a layer, anything may be a table. Elsewhere other
 * matrices may be neighbours, and only names tell. */
static bool may_be_table(const char *rest, const char *codes_leaf)
{
    if (strchr(rest, '.'))
        return strncmp(rest, codes_leaf, strlen(codes_leaf)) == 0 &&
               rest[strlen(codes_leaf)] == '.';
    return !is_harmless(rest) &&
           (MATCHES(codes_leaf, "weight", "qweight", "weight_packed", "w_q", "codes") ||
            MATCHES(rest, "*scale*", "*zero*", "*_zp", "*absmax*", "*quant_*", "*codebook*", "scb",
                    "s"));
}

/* Claims the tables that no scheme knows of, and gives the name of one of them, or NULL. A table
 * may be that of several entries, so this leaves the claim in `is_stray`. */
static const char *find_strays(const struct survey *survey, const struct entry *entry,
                               bool *is_stray)
{
    const char *name = entry->tensor->name;
    const size_t module_bytes = leaf_of(name) - name;
    const char *found = NULL;
    for (size_t i = survey_search(survey, name, module_bytes, ""); i < survey->count; i++) {
        const struct entry *other = survey->by_name[i];
        if (strncmp(other->tensor->name, name, module_bytes) != 0)
            break;
        if (other->kind == ENTRY_TABLE || other->matrix.scheme ||
            strcmp(other->tensor->name, name) == 0 ||
            !may_be_table(other->tensor->name + module_bytes, name + module_bytes) ||
            MATCHES(other->tensor->name + module_bytes, "weight", "w_q", "codes"))
            continue;
        is_stray[other - survey->entries] = true;
        found = found ? found : other->tensor->name;
    }
    return found;
}

/* ---- Stacks ---------------------------------------------------------------------------------- */

static bool names_experts(const char *name)
{
    return MATCHES(name, "*expert*", "*_exps*", "*moe*", "*input_linear*", "*output_linear*");
}

/* Of a 3-D tensor. The others are convolutions and tables of positions. */
static bool is_stack(const struct tensor *tensor)
{
    if (!number_is_floating(tensor->dtype))
        return true;
    if (MATCHES(tensor->name, "*conv*", "*embed*", "*pos_*") || tensor->columns == 1 ||
        tensor->rows == 1)
        return false;
    return names_experts(tensor->name) ||
           (tensor->rows >= LEAST_STACKED_SIDE && tensor->columns >= LEAST_STACKED_SIDE &&
            tensor->elements > tensor->rows * tensor->columns);
}

/* ---- Entries --------------------------------------------------------------------------------- */

static bool is_named_as_table(const char *name)
{
    return MATCHES(name, "*[._]scale", "*[._]scales", "*_scale_*inv", "*weight_scale_*",
                   "*_scale_ub", "*[._]zero_point", "*[._]zeros", "*.qzeros", "*.absmax");
}

static bool is_array(const struct entry *entry)
{
    return entry->shard->has_arrays;
}

const char *entry_type(const struct entry *entry)
{
    const bool is_npy = reader_for(entry->shard->file) == &npy_reader;
    return is_npy ? npy_entry_type(entry->tensor) : entry->tensor->type_name;
}

/* An .npy file is named by its user, so its name shows nothing. */
static bool could_be_matrix(const struct entry *entry)
{
    const struct tensor *tensor = entry->tensor;
    if (tensor->elements == 0 ||
        (tensor->rank != 2 && (tensor->rank != 3 || !(is_array(entry) || is_stack(tensor)))))
        return false;
    return is_array(entry) ||
           !(is_indexes_or_mask(tensor) || is_named_as_table(tensor->name) ||
             (names_experts(tensor->name) && MATCHES(tensor->name, "*[._]bias")));
}

static bool check_other(const struct entry *entry, struct problem *problem)
{
    const struct tensor *tensor = entry->tensor;
    if (tensor->rank > AMXGEMM_MAX_RANK)
        return PROBLEM(problem, "it has %" PRId64 " dimensions, and the limit is %d", tensor->rank,
                       AMXGEMM_MAX_RANK);
    if (!entry_type(entry) || (tensor->elements > 0 && tensor->data.count == 0))
        return PROBLEM(problem, "its type %s cannot be stored", tensor->type_name);
    return true;
}

/* For a tensor with no scheme. */
static bool check_alone(const struct survey *survey, const struct entry *entry,
                        struct problem *problem)
{
    const struct tensor *tensor = entry->tensor;
    if (stands_alone(tensor)) {
        const struct entry *scales =
            survey_find_kin(survey, tensor->name, "weight", "weight_scale");
        scales = scales ? scales : survey_find_kin(survey, tensor->name, "", "_scale_inv");
        scales = scales ? scales : survey_find_kin(survey, tensor->name, "", ".absmax");
        return !scales || strcmp(survey->config->format, "dense") == 0 ||
               PROBLEM(
                   problem,
                   "it is %s, but has the scales \"%s\", which may or may not have been applied",
                   tensor->type_name, scales->tensor->name);
    }
    if (tensor->dtype == AMXGEMM_F8_E4M3 || (tensor->dtype == AMXGEMM_S8 && survey->is_quantised))
        return PROBLEM(problem, "its scales are missing; give the whole model's folder");
    return tensor->dtype == AMXGEMM_S8 ||
           PROBLEM(problem, "its type %s cannot be stored; use %s", tensor->type_name,
                   reader_for(entry->shard->file)->weight_types);
}

static bool check_matrix(const struct survey *survey, struct entry *entry, const char *stray,
                         struct problem *problem)
{
    const enum scheme scheme = entry->matrix.scheme;
    const int64_t rank = entry->tensor->rank;
    if (stray)
        return PROBLEM(problem,
                       "\"%s\" seems to belong to it, in a scheme of quantisation that is not "
                       "supported",
                       stray);
    if (scheme == SCHEME_NONE && !check_alone(survey, entry, problem))
        return false;
    if (scheme == SCHEME_BYTES && rank > 3)
        return PROBLEM(problem, "it is %" PRId64 "-D, not 2-D or 3-D", rank);
    if ((scheme == SCHEME_NONE || scheme == SCHEME_BYTES) && rank == 3 &&
        !orient_stack(survey, entry, problem))
        return false;
    if ((scheme == SCHEME_NONE || scheme == SCHEME_BYTES) && rank == 2 && !survey->layout &&
        !orient_matrix(survey, entry, problem))
        return false;
    return matrix_check(&entry->matrix, survey->config, problem);
}

static bool judge(const struct survey *survey, struct entry *entry, bool *is_stray)
{
    struct problem reason;
    const char *stray =
        !is_array(entry) && may_be_codes(entry->tensor) && !is_named_as_table(entry->tensor->name)
            ? find_strays(survey, entry, is_stray)
            : NULL;
    const bool is_matrix = entry->matrix.scheme || stray || could_be_matrix(entry);
    entry->kind = is_matrix ? ENTRY_MATRIX : ENTRY_OTHER;
    if (is_matrix ? check_matrix(survey, entry, stray, &reason) : check_other(entry, &reason))
        return true;
    entry->kind = ENTRY_UNREADABLE;
    entry->reason = strdup(reason.text);
    return entry->reason;
}

static bool run_survey(struct survey *survey, bool *is_stray)
{
    struct entry *entries = survey->entries;
    const size_t count = survey->count;
    survey_sort(survey);

    for (size_t i = 0; i < count; i++)
        if (!gather(survey, &entries[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        if (entries[i].kind != ENTRY_TABLE && !judge(survey, &entries[i], is_stray))
            return false;
    /* Strays may blame one another, and codes must not vanish that way. */
    for (size_t i = 0; i < count; i++)
        if (is_stray[i] && entries[i].kind != ENTRY_UNREADABLE)
            entries[i].kind = ENTRY_TABLE;
    return true;
}

static bool put_subfolder_first(struct entry *entry)
{
    char *name;
    if (asprintf(&name, "%s%s", entry->shard->component->subfolder, entry->name) < 0)
        return false;
    free(entry->name);
    entry->name = name;
    return true;
}

static bool survey_component(struct entry *entries, size_t count, const struct config *config,
                             const amxgemm_layout *layout)
{
    struct survey survey = {entries, count,  calloc(count, sizeof(struct entry *)),
                            config,  layout, config->is_quantised || config->unreadable};
    bool *is_stray = calloc(count, sizeof *is_stray);
    bool is_read = survey.by_name && is_stray && run_survey(&survey, is_stray);
    free(survey.by_name);
    free(is_stray);
    for (size_t i = 0; is_read && i < count; i++)
        is_read = put_subfolder_first(&entries[i]);
    return is_read;
}

bool inventory_read(struct inventory *inventory, const struct checkpoint *checkpoint,
                    const amxgemm_layout *layout, struct problem *problem)
{
    size_t room = 1;
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        room += shard->tensors.count;
    struct entry *entries = inventory->entries = calloc(room, sizeof *entries);
    if (!entries)
        return OUT_OF_MEMORY(problem);

    size_t first = 0;
    STAILQ_FOREACH (shard, &checkpoint->shards, link) {
        for (size_t i = 0; i < shard->tensors.count; i++)
            entries[inventory->count++] =
                (struct entry){.tensor = &shard->tensors.items[i], .shard = shard};
        const struct shard *next = STAILQ_NEXT(shard, link);
        if (first == inventory->count || (next && next->component == shard->component))
            continue;
        if (!survey_component(entries + first, inventory->count - first, &shard->component->config,
                              layout))
            return OUT_OF_MEMORY(problem);
        first = inventory->count;
    }
    return true;
}

void inventory_destroy(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        free(inventory->entries[i].name);
        free(inventory->entries[i].reason);
    }
    free(inventory->entries);
}
