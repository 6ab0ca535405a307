/* Works out whether a tensor's rows are its outputs or its inputs. No format records that. */
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/survey.h"

#include <inttypes.h>

/* In one layout, the gate and up are 2I x H, and down H x I. No shapes fit both layouts. */
static bool orient_by_pair(const struct survey *survey, const char *name, amxgemm_layout *layout)
{
    static const char *const pairs[][2] = {{"gate_up_proj", "down_proj"},
                                           {"gate_up_proj.weight", "down_proj.weight"},
                                           {"fc1.weight", "fc2.weight"},
                                           {"input_linear.weight", "output_linear.weight"}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        const char *own = pairs[i][name_ends_with(name, pairs[i][1])];
        const struct entry *first = survey_find_kin(survey, name, own, pairs[i][0]);
        const struct entry *second = survey_find_kin(survey, name, own, pairs[i][1]);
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

bool orient_stack(const struct survey *survey, struct entry *entry, struct problem *problem)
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

bool orient_matrix(const struct survey *survey, struct entry *entry, struct problem *problem)
{
    const char *name = entry->tensor->name;
    if (reader_for(entry->shard->file) != &safetensors_reader)
        return true;
    if (survey->config->unreadable && config_names_conv1d(name))
        return PROBLEM(problem,
                       "%s would show whether its rows are outputs or inputs, but cannot be read "
                       "as JSON in UTF-8; mend it, or give --layout",
                       survey->config->unreadable);
    if (config_has_rows_of_inputs(survey->config, name))
        entry->matrix.layout = AMXGEMM_KN;
    return true;
}
