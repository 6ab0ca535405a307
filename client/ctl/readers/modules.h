/* The folders that a model is made of, as diffusers' model_index.json or sentence-transformers'
 * modules.json names them. */
#ifndef CTL_READERS_MODULES_H
#define CTL_READERS_MODULES_H

#include "client/ctl/problem.h"

#include <jansson.h>

enum module_need {
    MODULE_NEEDS_NOTHING, /* its folder would be empty, so Git and the Hub do not keep it */
    MODULE_NEEDS_FOLDER,
    MODULE_NEEDS_WEIGHTS
};

/* Gives the caller an object from each sub-folder, with its final slash, to its module_need. The
 * model's own folder is "", and is there only if its weights are the model's. The object is empty
 * if the folder has neither file, and NULL on failure. */
json_t *modules_read(const char *folder, struct problem *problem);

#endif
