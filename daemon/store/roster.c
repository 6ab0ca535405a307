/* Writes the roster a line at a time, so that it is right whenever the daemon dies. */
#include "daemon/store/roster.h"

#include "daemon/platform/arithmetic.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES ((int64_t)sizeof(struct roster_line))

void roster_open(struct roster *roster, struct keeper *keeper, int descriptor)
{
    struct stat file = {0};
    fstat(descriptor, &file);
    *roster = (struct roster){keeper, descriptor, .lines = file.st_size / LINE_BYTES};
}

void roster_close(struct roster *roster)
{
    if (roster->descriptor >= 0)
        close(roster->descriptor);
    free(roster->free_lines);
}

struct roster_line roster_read(const struct roster *roster, int64_t index)
{
    struct roster_line line;
    bool is_whole = pread(roster->descriptor, &line, LINE_BYTES, index * LINE_BYTES) == LINE_BYTES;
    return is_whole ? line : (struct roster_line){0};
}

static bool write_line(const struct roster *roster, int64_t index, struct roster_line line)
{
    return pwrite(roster->descriptor, &line, LINE_BYTES, index * LINE_BYTES) == LINE_BYTES;
}

static bool create(struct roster *roster)
{
    int descriptor = memfd_create("amxgemm-holders", MFD_CLOEXEC);
    if (descriptor < 0)
        return false;
    if (notifier_send(roster->keeper->notifier, "FDSTORE=1\nFDPOLL=0\nFDNAME=" ROSTER_NAME,
                      &descriptor))
        roster->descriptor = descriptor;
    else
        close(descriptor);
    return roster->descriptor >= 0;
}

bool roster_add(struct roster *roster, struct roster_line line, int64_t *index,
                struct failure *failure)
{
    *index = ROSTER_NO_LINE;
    if (!roster->keeper->notifier)
        return true;
    int64_t next = roster->free_count ? roster->free_lines[roster->free_count - 1] : roster->lines;
    if ((roster->descriptor < 0 && !create(roster)) || !write_line(roster, next, line)) {
        failure_from_errno(failure, "record who holds the weight");
        return false;
    }
    if (roster->free_count > 0)
        roster->free_count--;
    else
        roster->lines++;
    *index = next;
    return true;
}

/* Without memory, the line is only not used again. */
void roster_erase(struct roster *roster, int64_t index)
{
    if (index == ROSTER_NO_LINE || !roster->keeper->notifier)
        return;
    write_line(roster, index, (struct roster_line){0});
    if (roster->free_count == roster->capacity) {
        int64_t capacity = larger(2 * roster->capacity, 1);
        int64_t *grown = reallocarray(roster->free_lines, capacity, sizeof *grown);
        if (!grown)
            return;
        roster->free_lines = grown;
        roster->capacity = capacity;
    }
    roster->free_lines[roster->free_count++] = index;
}
