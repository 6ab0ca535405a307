/* Writes the roster a line at a time, so that it is right whenever the daemon dies. */
#include "daemon/store/fdstore/roster.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES ((int64_t)sizeof(struct roster_line))

void roster_open(struct roster *roster, struct keeper *keeper, int descriptor)
{
    struct stat file = {0};
    fstat(descriptor, &file);
    *roster =
        (struct roster){keeper, .descriptor = descriptor, .lines.count = file.st_size / LINE_BYTES};
}

void roster_close(struct roster *roster)
{
    if (roster->descriptor >= 0)
        close(roster->descriptor);
    free(roster->lines.free);
}

struct roster_line roster_read(const struct roster *roster, int64_t index)
{
    struct roster_line line;
    bool is_whole = pread(roster->descriptor, &line, LINE_BYTES, index * LINE_BYTES) == LINE_BYTES;
    return is_whole ? line : (struct roster_line){0};
}

static bool write_line(struct roster *roster, int64_t index, struct roster_line line)
{
    roster->changes++;
    return pwrite(roster->descriptor, &line, LINE_BYTES, index * LINE_BYTES) == LINE_BYTES;
}

bool roster_add(struct roster *roster, struct roster_line line, int64_t *index,
                struct failure *failure)
{
    *index = NO_LINE;
    if (!roster->is_in_use)
        return true;
    if (roster->descriptor < 0)
        roster->descriptor = keeper_create_table(roster->keeper, ROSTER_NAME);
    int64_t next = lines_take(&roster->lines);
    if (roster->descriptor < 0 || !write_line(roster, next, line)) {
        failure_from_errno(failure, "record who holds the weight");
        lines_give_back(&roster->lines, next);
        return false;
    }
    *index = next;
    return true;
}

void roster_erase(struct roster *roster, int64_t index)
{
    if (index == NO_LINE || !roster->is_in_use)
        return;
    write_line(roster, index, (struct roster_line){0});
    lines_give_back(&roster->lines, index);
}
