/* A GGUF file's keys and values, as the text of one JSON object. */
#ifndef CTL_READERS_GGUF_JSON_H
#define CTL_READERS_GGUF_JSON_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

/* What JSON lacks is spelt another way: a string that is not UTF-8 as {"bytes": [255]}, and NaN, an
 * infinity or an integer past 2^63 - 1 as a string. An array inside 64 others is null. The result
 * is the caller's, or NULL. */
char *gguf_json(struct bytes file, struct problem *problem);

#endif
