/* Finds tensors by their names. */
#include "client/ctl/readers/survey.h"

#include <fnmatch.h>
#include <stdlib.h>

bool name_ends_with(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) &&
           strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

bool name_matches(const char *name, const char *const *globs)
{
    while (*globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
        globs++;
    return *globs;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct entry *const *)left)->tensor->name,
                  (*(struct entry *const *)right)->tensor->name);
}

void survey_sort(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        survey->by_name[i] = &survey->entries[i];
    qsort(survey->by_name, survey->count, sizeof(struct entry *), compare_names);
}

/* Compares a name with the first `bytes` of `stem` followed by `ending`. */
static int compare_joined(const char *name, const char *stem, size_t bytes, const char *ending)
{
    int order = strncmp(name, stem, bytes);
    return order ? order : strcmp(name + bytes, ending);
}

size_t survey_search(const struct survey *survey, const char *stem, size_t bytes,
                     const char *ending)
{
    size_t low = 0;
    for (size_t high = survey->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_joined(survey->by_name[middle]->tensor->name, stem, bytes, ending) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct entry *survey_find_kin(const struct survey *survey, const char *name, const char *from,
                              const char *to)
{
    if (!to || !name_ends_with(name, from))
        return NULL;
    size_t bytes = strlen(name) - strlen(from);
    size_t place = survey_search(survey, name, bytes, to);
    bool is_found = place < survey->count &&
                    compare_joined(survey->by_name[place]->tensor->name, name, bytes, to) == 0;
    return is_found ? survey->by_name[place] : NULL;
}
