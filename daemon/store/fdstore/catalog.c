/* No line crosses a page, so each write is whole whenever the daemon dies. */
#include "daemon/store/fdstore/catalog.h"

#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES (2 * KIB)

#define LAST_CHANGE_OFFSET 8 /* in line 0 */

/* A line that a compound change adds or retires has that change's number. It takes effect when
 * line 0 has reached that number. */
struct line {
    struct label label;
    struct mark {
        int64_t added_by, retired_by;
    } mark;
};

static const struct line free_line;

void catalog_open(struct catalog *catalog, struct keeper *keeper, int descriptor)
{
    if (descriptor < 0 && keeper->notifier)
        descriptor = keeper_create_table(keeper, CATALOG_NAME);
    struct stat file = {0};
    fstat(descriptor, &file);
    *catalog = (struct catalog){
        keeper, descriptor,
        .lines.count = larger(divide_up(file.st_size, LINE_BYTES), CATALOG_FIRST_LINE)};
    int64_t last;
    if (pread(descriptor, &last, sizeof last, LAST_CHANGE_OFFSET) == sizeof last &&
        last < INT64_MAX / 2)
        catalog->last_change = larger(last, 0);
}

void catalog_close(struct catalog *catalog)
{
    if (catalog->descriptor >= 0)
        close(catalog->descriptor);
    free(catalog->lines.free);
}

static bool write_within(const struct catalog *catalog, int64_t index, int64_t offset,
                         const void *text, size_t bytes)
{
    return index != NO_LINE && catalog->keeper->notifier &&
           pwrite(catalog->descriptor, text, bytes, index * LINE_BYTES + offset) == (ssize_t)bytes;
}

static bool write_at(const struct catalog *catalog, int64_t index, const void *text, size_t bytes)
{
    return write_within(catalog, index, 0, text, bytes);
}

static void write_mark(const struct catalog *catalog, int64_t index, struct mark mark)
{
    write_within(catalog, index, offsetof(struct line, mark), &mark, sizeof mark);
}

static struct line read_line(const struct catalog *catalog, int64_t index)
{
    struct line line = free_line;
    return pread(catalog->descriptor, &line, sizeof line, index * LINE_BYTES) > 0 ? line
                                                                                  : free_line;
}

bool catalog_read_staged(const struct catalog *catalog, int64_t index, int64_t *stamp,
                         bool *is_addition)
{
    const struct line line = read_line(catalog, index);
    *stamp = line.label.stamp;
    *is_addition = line.mark.added_by > catalog->last_change;
    return *is_addition || line.mark.retired_by > catalog->last_change;
}

/* The number of a change that never took effect is used again, so its marks must go. */
bool catalog_read(const struct catalog *catalog, int64_t index, struct label *label,
                  bool *is_retired)
{
    const struct line line = read_line(catalog, index);
    if (line.mark.added_by > catalog->last_change)
        return false;
    if (line.mark.retired_by > catalog->last_change)
        catalog_unstage_removal(catalog, index);
    *label = line.label;
    *is_retired = line.mark.retired_by > 0 && line.mark.retired_by <= catalog->last_change;
    return memcmp(label, &free_line.label, sizeof *label) != 0;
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
    write_at(catalog, index, &(struct line){.label = *label}, sizeof(struct line));
}

void catalog_stage_addition(const struct catalog *catalog, int64_t index, const struct label *label)
{
    const struct line line = {*label, {.added_by = catalog->last_change + 1}};
    write_at(catalog, index, &line, sizeof line);
}

void catalog_stage_removal(const struct catalog *catalog, int64_t index)
{
    write_mark(catalog, index, (struct mark){.retired_by = catalog->last_change + 1});
}

void catalog_unstage_removal(const struct catalog *catalog, int64_t index)
{
    write_mark(catalog, index, (struct mark){0});
}

void catalog_commit(struct catalog *catalog)
{
    catalog->last_change++;
    write_within(catalog, 0, LAST_CHANGE_OFFSET, &catalog->last_change,
                 sizeof catalog->last_change);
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
