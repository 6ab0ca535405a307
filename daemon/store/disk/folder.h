/* The files of the state folder, each of which is a number and a kind. docs/restarts.md has their
 * formats. Any thread may call, and all of it may wait for the disk. */
#ifndef STORE_FOLDER_H
#define STORE_FOLDER_H

#include "daemon/platform/failure.h"

#include <stdatomic.h>

enum file_kind {
    FILE_CONTENT,
    FILE_RECORD,
    FILE_RETIRED, /* a record that is no longer current */
    FILE_HOLDERS, /* the copy of the roster, whose number is 0 */
    FILE_JOURNAL,
    FILE_PARTIAL, /* any of those, until it is whole; or a marker */
    FILE_KINDS
};

struct folder {
    const char *path;         /* borrowed */
    int descriptor;           /* which has the lock */
    _Atomic int64_t progress; /* rises while anything is being written */
};

struct file_name {
    char text[32];
};

/* Creates it if need be, makes it private, and locks it against other daemons. */
bool folder_open(struct folder *folder, const char *path, struct failure *failure);
void folder_close(struct folder *folder);

struct file_name folder_name(int64_t number, enum file_kind kind);

/* Calls `visit` for each file with a name of ours, until it returns false. */
typedef bool file_visitor(void *context, int64_t number, enum file_kind kind);
bool folder_list(const struct folder *folder, file_visitor *visit, void *context,
                 struct failure *failure);

/* The rest return false or -1, and set errno, on failure. */

/* For reading. It must be a plain file of our own, and no symbolic link. */
int folder_open_file(const struct folder *folder, int64_t number, enum file_kind kind);
bool folder_read(int file, void *out, int64_t bytes, int64_t offset);

/* What to write. Zeroes follow, up to `file_bytes` if that is more. */
struct writing {
    const void *head, *body;
    int64_t head_bytes, body_bytes, file_bytes;
    bool is_durable;
    const atomic_bool *is_cancelled; /* may be NULL */
};

/* A file appears whole or not at all, in place of any of that name. Its name is durable only once
 * the folder has been synced. */
bool folder_write(struct folder *folder, int64_t number, enum file_kind kind,
                  const struct writing *writing);

/* Creates an empty file, which is not synced. */
bool folder_touch(const struct folder *folder, int64_t number, enum file_kind kind);

/* True only if it is known not to be there. */
bool folder_lacks(const struct folder *folder, int64_t number, enum file_kind kind);

/* For these two, a file that is not there is no failure. */
bool folder_rename(const struct folder *folder, int64_t number, enum file_kind from,
                   enum file_kind to);
bool folder_delete(const struct folder *folder, int64_t number, enum file_kind kind);

bool folder_sync(const struct folder *folder);

#endif
