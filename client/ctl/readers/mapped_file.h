/* A whole file as read-only memory. */
#ifndef CTL_READERS_MAPPED_FILE_H
#define CTL_READERS_MAPPED_FILE_H

#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

/* Holds no descriptor, so a model may have any number of shards. Touching a part that has since
 * been cut off, or that the disk cannot give, ends the program with a message and status 1. */
bool mapped_file_open(struct bytes *file, const char *path, struct problem *problem);

/* Takes a part of a mapped file out of resident memory. It can still be read. */
void mapped_file_release(struct bytes part);

/* Zeroes are allowed. */
void mapped_file_close(struct bytes file);

/* Fails if any file that has been opened has since been written to, replaced or removed. What was
 * read before a success is therefore all of one time. */
bool mapped_files_check_unchanged(struct problem *problem);

#endif
