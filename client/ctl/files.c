/* Writes output files atomically, and reads values from the kernel. */
#include "client/ctl/files.h"

#include "client/ctl/interrupt.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static mode_t mode_of_new_files(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

static bool open_temporary(struct output_file *file, mode_t mode, struct problem *problem)
{
    interrupt_defer();
    snprintf(file->temporary, sizeof file->temporary, "%s.XXXXXX", file->target);
    int descriptor = mkstemp(file->temporary);
    if (descriptor < 0)
        return PROBLEM(problem, "cannot create the file: %m");
    fchmod(descriptor, mode); /* some file systems have no modes */
    file->stream = fdopen(descriptor, "w");
    if (file->stream)
        return true;
    close(descriptor);
    unlink(file->temporary);
    return OUT_OF_MEMORY(problem);
}

static bool is_standard_output(const struct stat *file)
{
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

bool output_file_open(struct output_file *file, const char *path, struct problem *problem)
{
    *file = (struct output_file){0};
    struct stat existing;
    if (stat(path, &existing) != 0) {
        snprintf(file->target, sizeof file->target, "%s", path);
        return open_temporary(file, mode_of_new_files(), problem);
    }
    /* Renaming would replace /dev/null, a pipe or a redirection, which is there to be written to.
     */
    if (is_standard_output(&existing) || !S_ISREG(existing.st_mode)) {
        file->stream =
            is_standard_output(&existing) ? fdopen(dup(STDOUT_FILENO), "w") : fopen(path, "w");
        return file->stream || PROBLEM(problem, "cannot write: %m");
    }
    if (access(path, W_OK) != 0 || !realpath(path, file->target))
        return PROBLEM(problem, "cannot write: %m");
    return open_temporary(file, existing.st_mode & ACCESSPERMS, problem);
}

static bool close_stream(FILE *stream, struct problem *problem)
{
    bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed)
        return PROBLEM(problem, "cannot write: %m");
    return true;
}

bool output_file_finish(struct output_file *file, struct problem *problem)
{
    bool written = close_stream(file->stream, problem);
    if (!file->temporary[0])
        return written;
    bool placed = written && interrupt_check(problem) &&
                  (rename(file->temporary, file->target) == 0 ||
                   PROBLEM(problem, "cannot put the file in place: %m"));
    if (!placed)
        unlink(file->temporary);
    return placed;
}

void output_file_discard(struct output_file *file)
{
    fclose(file->stream);
    if (file->temporary[0])
        unlink(file->temporary);
}

struct kernel_file kernel_file_read(const char *path)
{
    struct kernel_file file = {0};
    FILE *stream = fopen(path, "re");
    if (!stream)
        return file;
    size_t bytes = fread(file.text, 1, sizeof file.text - 1, stream);
    fclose(stream);
    if (bytes > 0 && file.text[bytes - 1] == '\n')
        file.text[bytes - 1] = '\0';
    return file;
}
