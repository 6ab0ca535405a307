/* Connects a target to libFuzzer. */
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEEDS_OPTION "--seeds=" /* libFuzzer passes over options with two dashes */

static const char *seed_folder;

void fuzz_fail(const char *condition, const char *file, int line)
{
    char report[1024];
    snprintf(report, sizeof report, "%s:%d: %s is false (errno: %m)", file, line, condition);
    __sanitizer_report_error_summary(report);
    abort();
}

void fuzz_write_file(const char *path, const void *content, size_t bytes)
{
    FILE *stream = fopen(path, "w");
    REQUIRE(stream);
    REQUIRE(fwrite(content, 1, bytes, stream) == bytes);
    REQUIRE(fclose(stream) == 0);
}

void fuzz_seed(const void *input, size_t bytes)
{
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%02d", seed_folder, count++);
    fuzz_write_file(path, input, bytes);
}

void fuzz_seed_texts(const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fuzz_seed(texts[i], strlen(texts[i]));
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    fuzz_set_up();
    for (int i = 1; i < *argc; i++)
        if (strncmp((*argv)[i], SEEDS_OPTION, strlen(SEEDS_OPTION)) == 0)
            seed_folder = (*argv)[i] + strlen(SEEDS_OPTION);
    if (seed_folder)
        fuzz_write_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes)
{
    fuzz_run((const char *)input, bytes);
    return 0;
}
