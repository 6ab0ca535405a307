/* The files that one path stands for: a single file, a part of a split model, a shard index or a
 * model's folder. */
#ifndef CTL_READERS_CHECKPOINT_H
#define CTL_READERS_CHECKPOINT_H

#include "client/ctl/readers/config.h"
#include "client/ctl/readers/tensor.h"

#include <sys/queue.h>

struct shard {
    STAILQ_ENTRY(shard) link;
    struct bytes file;          /* mapped */
    struct tensor_list tensors; /* all with names */
    char path[];
};

struct checkpoint {
    STAILQ_HEAD(, shard) shards;
    struct config config;
    bool is_partial; /* it is one shard of several */
};

/* Maps and checks every file, without reading the values. Close it even after a failure. */
bool checkpoint_open(struct checkpoint *checkpoint, const char *path, struct problem *problem);

void checkpoint_close(struct checkpoint *checkpoint);

#endif
