/* The weights that a load will register. */
#ifndef CTL_COMMANDS_SELECTION_H
#define CTL_COMMANDS_SELECTION_H

#include "client/ctl/options.h"
#include "client/ctl/readers/model.h"

/* One weight: a matrix, a 3-D tensor, or numbered experts. It borrows from the selection. */
struct choice {
    const struct entry *const *entries; /* several only for numbered experts, in their order */
    int64_t experts;                    /* 0 unless it is a stack */
    char *name;                         /* with the prefix */
    int64_t file_bytes;                 /* of its codes */

    /* For the load to set. */
    amxgemm_weight_id added; /* if the daemon lacked the name before */
    bool is_replaced;        /* if the name held other content */
    int64_t stored_bytes;
};

/* Start from zeroes, and destroy it even after a failure. It borrows from the checkpoint. */
struct selection {
    struct model model;
    const struct entry **entries;
    struct choice *choices;
    size_t count, skipped;
    size_t loose_experts; /* choices that --stack-experts would have stacked */
    int64_t file_bytes;
};

/* Applies --only, --prefix and --stack-experts, and lists on stdout the tensors that are no
 * matrices. Fails unless that leaves at least one weight, each name once, and no matrix that cannot
 * be held. */
bool selection_make(struct selection *selection, const struct checkpoint *checkpoint,
                    const struct options *options, struct problem *problem);

void selection_destroy(struct selection *selection);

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
