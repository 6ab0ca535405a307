/* What the archive's files share. A request carries copies of what it needs, or holds it, since the
 * store goes on changing. */
#ifndef STORE_ARCHIVE_IO_H
#define STORE_ARCHIVE_IO_H

#include "daemon/store/disk/archive.h"

/* What each of its I/O requests starts with. */
struct archive_io {
    struct io_request request;
    struct archive *archive;
    int error; /* an errno */
};

static inline struct archive_io archive_io_for(struct archive *archive,
                                               void (*run)(struct io_request *),
                                               void (*on_return)(struct io_request *))
{
    return (struct archive_io){.request = {.run = run, .on_return = on_return}, .archive = archive};
}

void archive_io_note_outcome(const struct archive_io *io);

/* Deletes a content, and then its marker unless that is 0. */
void archive_delete_content(struct archive *archive, int64_t number, int64_t marker);

#endif
