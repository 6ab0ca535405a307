/* The files that a load's paths stand for: a single file, a part of a split model, a shard index, a
 * model's folder or several arrays. */
#ifndef CTL_READERS_CHECKPOINT_H
#define CTL_READERS_CHECKPOINT_H

#include "client/ctl/readers/config.h"
#include "client/ctl/readers/tensor.h"

#include <jansson.h>
#include <sys/queue.h>

/* A folder of the model. Each has its own config, and its own names for tensors. */
struct component {
    STAILQ_ENTRY(component) link;
    struct config config;
    char subfolder[]; /* "" for the model's own; else with a final slash, as "unet/" */
};

struct shard {
    STAILQ_ENTRY(shard) link;
    const struct component *component;
    struct bytes file;          /* mapped */
    struct tensor_list tensors; /* all with names */
    bool has_arrays;            /* it is NumPy's, or was before it was converted */
    char path[];
};

/* What becomes an entry of metadata. */
struct document {
    STAILQ_ENTRY(document) link;
    struct bytes content; /* mapped, unless it is `text` */
    char *text;
    char name[];
};

struct checkpoint {
    STAILQ_HEAD(, component) components;
    STAILQ_HEAD(, shard) shards; /* each component's together */
    STAILQ_HEAD(, document) documents;
    struct component *current; /* the last, to which files are being added */
    json_t *notes;             /* for the user: sentences on what is passed over, in any bytes */

    enum {
        EXTENT_WHOLE,
        EXTENT_FILE,  /* with nothing to show that it is a whole model */
        EXTENT_SHARD, /* one of several */
        EXTENT_ARRAYS /* several .npy files */
    } extent;
    bool has_variant;  /* some folder has the one that was asked for */
    bool needs_python; /* after a failure: the Python package's loader would read it */
};

/* Maps and checks every file, without reading the values. `variant` may be NULL. Close the
 * checkpoint even after a failure. */
bool checkpoint_open(struct checkpoint *checkpoint, const char *const *paths, size_t count,
                     const char *variant, struct problem *problem);

void checkpoint_close(struct checkpoint *checkpoint);

/* Whether a framework gives this name to any model's weights, as it does model.safetensors. */
bool checkpoint_file_is_generic(const char *name);

#endif
