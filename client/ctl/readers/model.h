/* What a checkpoint's tensors amount to: matrices, some made of several tensors, and the rest. */
#ifndef CTL_READERS_MODEL_H
#define CTL_READERS_MODEL_H

#include "client/ctl/readers/checkpoint.h"
#include "client/ctl/readers/matrix.h"

enum entry_kind {
    ENTRY_MATRIX,
    ENTRY_UNREADABLE, /* a matrix, or what may be one, whose values cannot be had */
    ENTRY_TABLE,      /* it belongs to another entry's codes */
    ENTRY_OTHER       /* no matrix: a bias, a mask or a convolution, say */
};

/* There is one for each tensor. It borrows from the checkpoint. */
struct entry {
    const struct tensor *tensor;
    const struct shard *shard;
    enum entry_kind kind;
    char *name;           /* as the unquantised checkpoint would have it */
    char *reason;         /* why it is UNREADABLE or OTHER */
    struct matrix matrix; /* of a MATRIX */
};

struct model {
    struct entry *entries; /* in the order of the files */
    size_t count;
};

/* `layout` is for stacks that do not show their own, and may be NULL. This fails only for lack of
 * memory. Start from zeroes, and destroy the model even after a failure. */
bool model_read(struct model *model, const struct checkpoint *checkpoint,
                const amxgemm_layout *layout, struct problem *problem);

void model_destroy(struct model *model);

#endif
