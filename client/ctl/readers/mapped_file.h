/* A whole file as read-only memory. */
#ifndef CTL_READERS_MAPPED_FILE_H
#define CTL_READERS_MAPPED_FILE_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

/* Holds no descriptor, so a model may have any number of shards. Touching a part that has since
 * been cut off, or that the disk cannot give, ends the program with a message and status 1. The
 * file is watched from now on; see watch.h. */
bool mapped_file_open(struct bytes *file, const char *path, struct problem *problem);

/* The same for a file that nobody else can reach, which is not watched. The descriptor stays the
 * caller's. */
bool mapped_file_open_own(struct bytes *file, int descriptor, const char *name,
                          struct problem *problem);

/* Takes a part of a mapped file out of resident memory. It can still be read. */
void mapped_file_release(struct bytes part);

/* Zeroes are allowed. */
void mapped_file_close(struct bytes file);

#endif
