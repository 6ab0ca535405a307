/* Tells by names and types which tensors belong together.
 *
 * New schemes keep appearing, and codes multiplied without one of their tables give wrong numbers
 * with no other sign. So codes are read only if everything that lies beside them is understood. */
#include "client/ctl/readers/model.h"

#include "client/ctl/readers/reader.h"
#include "proto/number.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEAST_STACKED_SIDE = 32 /* longer than a convolution's kernel */
};

struct survey {
    struct model *model;
    struct entry **by_name;
    const struct config *config;
    const amxgemm_layout *layout;
    bool is_quantised; /* so that even int8 needs scales */
};

/* ---- Names ----------------------------------------------------------------------------------- */

/* After the last dot. What comes before is the name of a module. */
static const char *leaf_of(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool ends_with(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) &&
           strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

/* The globs end with NULL. */
static bool matches(const char *name, const char *const *globs)
{
    while (*globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
        globs++;
    return *globs;
}

#define MATCHES(name, ...) matches(name, (const char *const[]){__VA_ARGS__, NULL})

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct entry *const *)left)->tensor->name,
                  (*(struct entry *const *)right)->tensor->name);
}

/* Compares a name with the first `bytes` of `stem` followed by `ending`. */
static int compare_joined(const char *name, const char *stem, size_t bytes, const char *ending)
{
    int order = strncmp(name, stem, bytes);
    return order ? order : strcmp(name + bytes, ending);
}

/* The place in by_name of the first name that is not before such a one. */
static size_t search(const struct survey *survey, const char *stem, size_t bytes,
                     const char *ending)
{
    size_t low = 0;
    for (size_t high = survey->model->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_joined(survey->by_name[middle]->tensor->name, stem, bytes, ending) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The entry whose name is `name` with the ending `from` changed to `to`, or NULL. */
static struct entry *find_kin(const struct survey *survey, const char *name, const char *from,
                              const char *to)
{
    if (!to || !ends_with(name, from))
        return NULL;
    size_t bytes = strlen(name) - strlen(from);
    size_t place = search(survey, name, bytes, to);
    bool is_found = place < survey->model->count &&
                    compare_joined(survey->by_name[place]->tensor->name, name, bytes, to) == 0;
    return is_found ? survey->by_name[place] : NULL;
}

/* ---- Codes and their tables ------------------------------------------------------------------ */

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
    return number_is_floating(tensor->dtype) || number_is_in_blocks(tensor->dtype);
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
        struct entry *scales = find_kin(survey, name, row->codes, row->scales);
        if (!ends_with(name, row->codes) || (row->dtype && row->dtype != codes->dtype) ||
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
            .zeros = claim(find_kin(survey, name, row->codes, row->zeros)),
            .group_index = claim(find_kin(survey, name, row->codes, row->group_index)),
            .shape = claim(find_kin(survey, name, row->codes, row->shape)),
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
    for (size_t i = search(survey, name, module_bytes, ""); i < survey->model->count; i++) {
        const struct entry *other = survey->by_name[i];
        if (strncmp(other->tensor->name, name, module_bytes) != 0)
            break;
        if (other->kind == ENTRY_TABLE || other->matrix.scheme ||
            strcmp(other->tensor->name, name) == 0 ||
            !may_be_table(other->tensor->name + module_bytes, name + module_bytes) ||
            MATCHES(other->tensor->name + module_bytes, "weight", "w_q", "codes"))
            continue;
        is_stray[other - survey->model->entries] = true;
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

/* In one layout, the gate and up are 2I x H, and down H x I. No shapes fit both layouts. */
static bool orient_by_pair(const struct survey *survey, const char *name, amxgemm_layout *layout)
{
    static const char *const pairs[][2] = {{"gate_up_proj", "down_proj"},
                                           {"gate_up_proj.weight", "down_proj.weight"},
                                           {"fc1.weight", "fc2.weight"},
                                           {"input_linear.weight", "output_linear.weight"}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        const char *own = pairs[i][ends_with(name, pairs[i][1])];
        const struct entry *first = find_kin(survey, name, own, pairs[i][0]);
        const struct entry *second = find_kin(survey, name, own, pairs[i][1]);
        if (!first || !second)
            continue;
        const struct tensor *up = first->tensor;
        const struct tensor *down = second->tensor;
        bool is_nk = up->columns == down->rows && up->rows == 2 * down->columns;
        bool is_kn = up->rows == down->columns && up->columns == 2 * down->rows;
        *layout = is_nk ? AMXGEMM_NK : AMXGEMM_KN;
        return is_nk || is_kn;
    }
    return false;
}

/* The hidden size is the K of a gate or up, and the N of a down. */
static bool orient_by_size(const struct tensor *tensor, int64_t hidden_size, amxgemm_layout *layout)
{
    bool is_down = MATCHES(tensor->name, "*.down_proj", "*.down_proj.weight");
    *layout = (tensor->rows == hidden_size) == is_down ? AMXGEMM_NK : AMXGEMM_KN;
    return (tensor->rows == hidden_size) != (tensor->columns == hidden_size) &&
           MATCHES(tensor->name, "*_proj", "*_proj.weight");
}

static bool orient(const struct survey *survey, struct entry *entry, struct problem *problem)
{
    const struct tensor *tensor = entry->tensor;
    amxgemm_layout *layout = &entry->matrix.layout;
    if (tensor->is_column_major)
        return PROBLEM(problem, "it is 3-D in Fortran order; save it in C order");
    if (reader_for(entry->shard->file) == &gguf_reader ||
        orient_by_pair(survey, tensor->name, layout) ||
        orient_by_size(tensor, survey->config->hidden_size, layout))
        return true;
    /* transformers gives these names to stacks of both layouts. */
    if (!survey->layout && MATCHES(tensor->name, "*_proj"))
        return PROBLEM(problem,
                       "it is a stack of %" PRId64 " x %" PRId64
                       " matrices, and nothing shows whether their rows are outputs or inputs; "
                       "give --layout nk or kn",
                       tensor->rows, tensor->columns);
    *layout = survey->layout ? *survey->layout : AMXGEMM_NK;
    return true;
}

/* ---- Entries --------------------------------------------------------------------------------- */

static bool is_named_as_table(const char *name)
{
    return MATCHES(name, "*[._]scale", "*[._]scales", "*_scale_*inv", "*weight_scale_*",
                   "*_scale_ub", "*[._]zero_point", "*[._]zeros", "*.qzeros", "*.absmax");
}

/* An .npy file is named by its user, and has nothing else to load. */
static bool could_be_matrix(const struct entry *entry, struct problem *reason)
{
    const struct tensor *tensor = entry->tensor;
    const bool is_npy = reader_for(entry->shard->file) == &npy_reader;
    if (tensor->rank != 2 && (tensor->rank != 3 || !(is_npy || is_stack(tensor))))
        return PROBLEM(reason, "it is %" PRId64 "-D, not 2-D", tensor->rank);
    if (tensor->elements == 0)
        return PROBLEM(reason, "it is empty (%" PRId64 " x %" PRId64 ")", tensor->rows,
                       tensor->columns);
    if (is_npy)
        return true;
    if (is_indexes_or_mask(tensor))
        return PROBLEM(reason, "it is %s indexes or a mask", tensor->type_name);
    if (is_named_as_table(tensor->name))
        return PROBLEM(reason, "it is a table of scales or zero points");
    if (names_experts(tensor->name) && MATCHES(tensor->name, "*[._]bias"))
        return PROBLEM(reason, "it is the experts' biases");
    return true;
}

/* For a tensor with no scheme. */
static bool check_alone(const struct survey *survey, const struct entry *entry,
                        struct problem *problem)
{
    const struct tensor *tensor = entry->tensor;
    if (stands_alone(tensor)) {
        const struct entry *scales = find_kin(survey, tensor->name, "weight", "weight_scale");
        scales = scales ? scales : find_kin(survey, tensor->name, "", "_scale_inv");
        scales = scales ? scales : find_kin(survey, tensor->name, "", ".absmax");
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
        !orient(survey, entry, problem))
        return false;
    return matrix_check(&entry->matrix, survey->config, problem);
}

static bool judge(const struct survey *survey, struct entry *entry, bool *is_stray)
{
    struct problem reason;
    const char *stray = may_be_codes(entry->tensor) && !is_named_as_table(entry->tensor->name)
                            ? find_strays(survey, entry, is_stray)
                            : NULL;
    if (!entry->matrix.scheme && !stray && !could_be_matrix(entry, &reason))
        entry->kind = ENTRY_OTHER;
    else if (!check_matrix(survey, entry, stray, &reason))
        entry->kind = ENTRY_UNREADABLE;
    else
        return true;
    entry->reason = strdup(reason.text);
    return entry->reason;
}

static bool run_survey(struct survey *survey, bool *is_stray)
{
    struct entry *entries = survey->model->entries;
    const size_t count = survey->model->count;
    for (size_t i = 0; i < count; i++)
        survey->by_name[i] = &entries[i];
    qsort(survey->by_name, count, sizeof(struct entry *), compare_names);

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

bool model_read(struct model *model, const struct checkpoint *checkpoint,
                const amxgemm_layout *layout, struct problem *problem)
{
    size_t room = 1;
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        room += shard->tensors.count;
    model->entries = calloc(room, sizeof *model->entries);
    if (!model->entries)
        return OUT_OF_MEMORY(problem);
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        for (size_t i = 0; i < shard->tensors.count; i++)
            model->entries[model->count++] =
                (struct entry){.tensor = &shard->tensors.items[i], .shard = shard};

    struct survey survey = {model, calloc(room, sizeof(struct entry *)), &checkpoint->config,
                            layout,
                            checkpoint->config.is_quantised || checkpoint->config.unreadable};
    bool *is_stray = calloc(room, sizeof *is_stray);
    bool is_read = survey.by_name && is_stray && run_survey(&survey, is_stray);
    free(survey.by_name);
    free(is_stray);
    return is_read || OUT_OF_MEMORY(problem);
}

void model_destroy(struct model *model)
{
    for (size_t i = 0; i < model->count; i++) {
        free(model->entries[i].name);
        free(model->entries[i].reason);
    }
    free(model->entries);
}
