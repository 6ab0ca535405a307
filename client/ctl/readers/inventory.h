/* What a checkpoint's tensors amount to: matrices, some made of several tensors, and the rest. */
#ifndef CTL_READERS_INVENTORY_H
#define CTL_READERS_INVENTORY_H

#include "client/ctl/readers/checkpoint.h"
#include "client/ctl/readers/matrix.h"

enum entry_kind {
    ENTRY_MATRIX,
    ENTRY_UNREADABLE, /* its values cannot be had */
    ENTRY_TABLE,      /* it belongs to another entry's codes */
    ENTRY_OTHER       /* no matrix: a bias, a mask or a convolution, say */
};

/* There is one for each tensor. It borrows from the checkpoint. */
struct entry {
    const struct tensor *tensor;
    const struct shard *shard;
    enum entry_kind kind;
    char *name;           /* as the unquantised checkpoint would have it, after its sub-folder */
    char *reason;         /* why it is UNREADABLE */
    struct matrix matrix; /* of a MATRIX */
};

struct inventory {
    struct entry *entries; /* in the order of the files */
    size_t count;
};

/* `layout` is the user's, or NULL. It is for stacks that do not show their own, and overrules what
 * a config says of matrices. This fails only for lack of
 * memory. Start from zeroes, and destroy the inventory even after a failure. */
bool inventory_read(struct inventory *inventory, const struct checkpoint *checkpoint,
                    const amxgemm_layout *layout, struct problem *problem);

/* As a model's entries spell it; NULL only for an UNREADABLE one. */
const char *entry_type(const struct entry *entry);

void inventory_destroy(struct inventory *inventory);

#endif
