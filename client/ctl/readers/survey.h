/* The tensors of one component, while inventory.c tells what each is. */
#ifndef CTL_READERS_SURVEY_H
#define CTL_READERS_SURVEY_H

#include "client/ctl/readers/inventory.h"

struct survey {
    struct entry *entries;
    size_t count;
    struct entry **by_name;
    const struct config *config;
    const amxgemm_layout *layout;
    bool is_quantised; /* so that even int8 needs scales */
};

/* ---- survey.c ---- */

bool name_ends_with(const char *name, const char *ending);

/* In either case. The globs end with NULL. */
bool name_matches(const char *name, const char *const *globs);

#define MATCHES(name, ...) name_matches(name, (const char *const[]){__VA_ARGS__, NULL})

/* Fills by_name. */
void survey_sort(struct survey *survey);

/* The place in by_name of the first name that is not before the first `bytes` of `stem` followed by
 * `ending`. */
size_t survey_search(const struct survey *survey, const char *stem, size_t bytes,
                     const char *ending);

/* The entry whose name is `name` with the ending `from` changed to `to`, or NULL. */
struct entry *survey_find_kin(const struct survey *survey, const char *name, const char *from,
                              const char *to);

/* ---- layouts.c ---- */

/* Each sets the layout of the entry's matrix, or fails if that would be a guess. */
bool orient_stack(const struct survey *survey, struct entry *entry, struct problem *problem);
bool orient_matrix(const struct survey *survey, struct entry *entry, struct problem *problem);

#endif
