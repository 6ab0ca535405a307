/* The files that commands write, and the short ones that they read from the kernel. */
#ifndef CTL_FILES_H
#define CTL_FILES_H

#include "client/ctl/problem.h"

#include <limits.h>
#include <stdio.h>

/* It appears whole or not at all: it is written beside the target, and renamed over it. */
struct output_file {
    FILE *stream;
    char target[PATH_MAX];
    char temporary[PATH_MAX + sizeof ".XXXXXX"]; /* empty when writing to a pipe or a device */
};

bool output_file_open(struct output_file *file, const char *path, struct problem *problem);

/* Closes the stream, and puts the file in place if every write to it succeeded. */
bool output_file_finish(struct output_file *file, struct problem *problem);

/* Closes the stream, and leaves the target as it was. */
void output_file_discard(struct output_file *file);

/* One of /proc or /sys. */
struct kernel_file {
    char text[128];
};

/* Without the final newline. The text is empty if the file cannot be read. */
struct kernel_file kernel_file_read(const char *path);

#endif
