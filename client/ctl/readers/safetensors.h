/* Reads model.safetensors.index.json, which says which file holds each tensor of a model.
 *
 * Like safetensors_reader, which is in reader.h, it sees only memory and trusts none of it. */
#ifndef CTL_READERS_SAFETENSORS_H
#define CTL_READERS_SAFETENSORS_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

#include <jansson.h>

/* Only for a file that no reader recognises: a .safetensors file can start with a brace too. */
bool shard_index_recognises(struct bytes file);

/* Gives the caller an object from tensor names to paths within the index's folder. */
bool shard_index_parse(struct bytes file, json_t **weight_map, struct problem *problem);

#endif
