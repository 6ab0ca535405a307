/* Files that only Python reads well, by way of the command in $AMXGEMM_CONVERTER. */
#ifndef CTL_READERS_CONVERTER_H
#define CTL_READERS_CONVERTER_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

bool converter_is_set(void);

/* Maps what the command writes for this path, which should be safetensors, as mapped_file_open
 * would. That is kept in a temporary file, which ends with the program however it ends. */
bool converter_open(struct bytes *file, const char *path, struct problem *problem);

#endif
