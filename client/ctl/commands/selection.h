/* The entries that a load will publish. */
#ifndef CTL_COMMANDS_SELECTION_H
#define CTL_COMMANDS_SELECTION_H

#include "client/ctl/options.h"
#include "client/ctl/readers/inventory.h"

/* A weight (a matrix, a 3-D tensor, or numbered experts) or another tensor. It borrows from the
 * selection. */
struct choice {
    const struct entry *const *entries; /* several only for numbered experts, in their order */
    int64_t experts;                    /* 0 unless it is a stack */
    char *name;                         /* without the prefix */
    int64_t file_bytes;                 /* of its codes */
};

/* Start from zeroes, and destroy it even after a failure. It borrows from the checkpoint. */
struct selection {
    const struct checkpoint *checkpoint;
    struct inventory inventory;
    const struct entry **entries;
    struct choice *choices;
    size_t count, weights;
    size_t loose_experts; /* choices that --stack-experts would have stacked */
    int64_t file_bytes;

    /* Sets of names: of the choices and the documents; and of all that any options could choose. */
    json_t *chosen_names, *all_names;
};

/* Applies --only and --stack-experts. Fails unless that leaves at least one tensor, each name once,
 * and nothing that cannot be held. */
bool selection_make(struct selection *selection, const struct checkpoint *checkpoint,
                    const struct options *options, struct problem *problem);

void selection_destroy(struct selection *selection);

static inline bool choice_is_weight(const struct choice *choice)
{
    return choice->entries[0]->kind == ENTRY_MATRIX;
}

/* The matrices that it is made of. */
static inline int64_t choice_parts(const struct choice *choice)
{
    return choice->experts ? choice->experts : 1;
}

static inline const struct entry *choice_entry(const struct choice *choice, int64_t part)
{
    return choice->entries[choice->entries[0]->matrix.slices ? 0 : part];
}

static inline int64_t choice_slice(const struct choice *choice, int64_t part)
{
    return choice->entries[0]->matrix.slices ? part : 0;
}

#endif
