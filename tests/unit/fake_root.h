/* A folder in which a test writes the /proc and /sys of a machine that is not at hand. */
#ifndef UNIT_FAKE_ROOT_H
#define UNIT_FAKE_ROOT_H

#include "tests/support/check.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The test's *state is its path. */
#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, create_root, remove_root)

static inline int create_root(void **state)
{
    *state = strdup("/tmp/amxgemm-root-XXXXXX");
    return *state && mkdtemp(*state) ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int type,
                               struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static inline int remove_root(void **state)
{
    int result = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static inline void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    require(file);
    fputs(text, file);
    fclose(file);
}

#endif
