/* The steps of checkpoint_open. Each adds to the checkpoint's current component, or starts one. */
#ifndef CTL_READERS_GATHER_H
#define CTL_READERS_GATHER_H

#include "client/ctl/readers/checkpoint.h"

#include <limits.h>

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define NUMBERED "-" FIVE_DIGITS "-of-" FIVE_DIGITS
#define NUMBERED_ENDING NUMBERED ".safetensors"

/* ---- paths.c ---- */

bool path_join(char path[PATH_MAX], const char *folder, const char *name, struct problem *problem);

/* A link that points nowhere counts, so that it is reported and not passed over. */
bool path_exists_in(const char *folder, const char *name);

bool path_is_folder(const char *path);

/* A JSON file is downloaded with its model, so it does not get to name files elsewhere. */
bool path_stays_in_folder(const char *path);

/* The names that match an extended glob, as an array in their natural order, or NULL on failure.
 * Hidden files are left out, such as the ._model.safetensors that macOS adds to a copy. */
json_t *path_list(const char *folder, const char *glob, struct problem *problem);

/* ---- shards.c ---- */

/* Any part of a split model brings the others with it, and no file is added twice. */
bool shards_add_file(struct checkpoint *checkpoint, const char *path, struct problem *problem);

bool shards_add_index(struct checkpoint *checkpoint, const char *path, struct problem *problem);

/* Fails if a numbered shard is missing. */
bool shards_add_matching(struct checkpoint *checkpoint, const char *folder, const char *glob,
                         struct problem *problem);

bool shards_include(const struct checkpoint *checkpoint, const char *path);

/* ---- documents.c ---- */

/* The folder's config, tokenizer and the like. */
bool documents_add_folder(struct checkpoint *checkpoint, const char *folder,
                          struct problem *problem);

/* The keys and values of the GGUF files among the shards. */
bool documents_add_gguf(struct checkpoint *checkpoint, struct problem *problem);

/* ---- folder.c ---- */

bool component_begin(struct checkpoint *checkpoint, const char *subfolder, struct problem *problem);

/* A model's folder, with its sub-folders. */
bool folder_add(struct checkpoint *checkpoint, const char *folder, const char *variant,
                struct problem *problem);

#endif
