/* No line crosses a page, so each write is whole whenever the daemon dies. */
#include "daemon/store/fdstore/catalog.h"

#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES (2 * KIB)

static const struct label free_line;

void catalog_open(struct catalog *catalog, struct keeper *keeper, int descriptor)
{
    if (descriptor < 0 && keeper->notifier)
        descriptor = keeper_create_table(keeper, CATALOG_NAME);
    struct stat file = {0};
    fstat(descriptor, &file);
    *catalog = (struct catalog){
        keeper, descriptor,
        .lines.count = larger(divide_up(file.st_size, LINE_BYTES), CATALOG_FIRST_LINE)};
}

void catalog_close(struct catalog *catalog)
{
    if (catalog->descriptor >= 0)
        close(catalog->descriptor);
    free(catalog->lines.free);
}

bool catalog_read(const struct catalog *catalog, int64_t index, struct label *label)
{
    *label = free_line;
    return pread(catalog->descriptor, label, sizeof *label, index * LINE_BYTES) > 0 &&
           memcmp(label, &free_line, sizeof *label) != 0;
}

static bool write_at(const struct catalog *catalog, int64_t index, const void *text, size_t bytes)
{
    return index != NO_LINE && catalog->keeper->notifier &&
           pwrite(catalog->descriptor, text, bytes, index * LINE_BYTES) == (ssize_t)bytes;
}

bool catalog_reserve(struct catalog *catalog, int64_t *index, struct failure *failure)
{
    *index = NO_LINE;
    if (!catalog->keeper->notifier)
        return true;
    int64_t next = lines_take(&catalog->lines);
    if (!write_at(catalog, next, &free_line, sizeof free_line)) {
        failure_from_errno(failure, "record the name for the next daemon");
        lines_give_back(&catalog->lines, next);
        return false;
    }
    *index = next;
    return true;
}

void catalog_write(const struct catalog *catalog, int64_t index, const struct label *label)
{
    write_at(catalog, index, label, sizeof *label);
}

void catalog_erase(struct catalog *catalog, int64_t index)
{
    if (write_at(catalog, index, &free_line, sizeof free_line))
        lines_give_back(&catalog->lines, index);
}

int64_t catalog_copied_stamp(const struct catalog *catalog)
{
    int64_t stamp;
    return pread(catalog->descriptor, &stamp, sizeof stamp, 0) == sizeof stamp ? stamp : 0;
}

void catalog_set_copied_stamp(const struct catalog *catalog, int64_t stamp)
{
    write_at(catalog, 0, &stamp, sizeof stamp);
}
