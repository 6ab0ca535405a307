/* The tensors of a checkpoint that a load will register. */
#ifndef CTL_COMMANDS_SELECTION_H
#define CTL_COMMANDS_SELECTION_H

#include "client/ctl/options.h"
#include "client/ctl/readers/checkpoint.h"

/* It borrows from the checkpoint. */
struct choice {
    const struct tensor *tensor;
    const struct shard *shard;
    char *name; /* with the prefix */

    /* For the load to set. */
    amxgemm_weight_id added; /* if the daemon lacked the name before */
    bool is_replaced;        /* if the name held other content */
};

/* Start from zeroes, and destroy it even after a failure. */
struct selection {
    struct choice *choices;
    size_t count, skipped;
    int64_t bytes; /* of the choices, in their files */
};

/* Applies --only and --prefix, and lists on stdout the tensors that cannot be weights. Fails unless
 * that leaves at least one, and each name once. */
bool selection_make(struct selection *selection, const struct checkpoint *checkpoint,
                    const struct options *options, struct problem *problem);

void selection_destroy(struct selection *selection);

#endif
