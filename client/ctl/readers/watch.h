/* Tells whether files have changed since they were opened. */
#ifndef CTL_READERS_WATCH_H
#define CTL_READERS_WATCH_H

#include "client/ctl/problem.h"

#include <sys/stat.h>

#define WATCH_CHANGED "the file changed while it was being read; try again once it is written"

/* For a plain file that is open only for reading, before any of it is read. It is watched until the
 * program ends, with no descriptor. */
bool watch_add(int descriptor, const char *path, const struct stat *status,
               struct problem *problem);

/* Fails if any has since been written to, replaced or removed. What was read before a success is
 * therefore all of one time. */
bool watch_check_unchanged(struct problem *problem);

#endif
