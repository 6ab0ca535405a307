/* Makes the folder in /tmp, since a socket's path has no room for an arbitrary $TMPDIR. */
#include "tests/service/harness/scratch.h"

#include "tests/support/check.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEMPLATE "/tmp/amxgemm-test-XXXXXX"

static char folder[sizeof TEMPLATE];
static int path_count;

static struct path numbered(int number)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%d", folder, number);
    return path;
}

void scratch_create(void)
{
    memcpy(folder, TEMPLATE, sizeof folder);
    require(mkdtemp(folder) && chmod(folder, 0711) == 0);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void scratch_remove(void)
{
    path_count = 0;
    if (folder[0])
        nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    folder[0] = '\0';
}

struct path scratch_path(void)
{
    return numbered(path_count++);
}
