/* Opens a checkpoint, checks what comes back, and reads every value. */
#include "tests/fuzz/files/loading.h"

#include "client/ctl/commands/selection.h"
#include "client/ctl/readers/values.h"
#include "proto/dtype.h"
#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <locale.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MODEL "/model/"

static char scratch[] = "/dev/shm/amxgemm-fuzz-XXXXXX"; /* a disk would set the pace */

struct path {
    char text[PATH_MAX];
};

static struct path in_model(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s" MODEL "%s", scratch, name);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

void loading_set_up(void)
{
    REQUIRE(setlocale(LC_CTYPE, "C.UTF-8")); /* for the names that are printed */
    REQUIRE(mkdtemp(scratch));
    REQUIRE(atexit(remove_scratch) == 0);
    REQUIRE(mkdir(in_model("").text, 0700) == 0);
}

void loading_put(const char *name, const void *content, size_t bytes)
{
    fuzz_write_file(in_model(name).text, content, bytes);
}

static void check_is_in_model(const char *path)
{
    struct stat folder, file;
    REQUIRE(stat(path, &file) == 0);
    REQUIRE(stat(in_model(basename(path)).text, &folder) == 0 && folder.st_ino == file.st_ino);
}

static void check_shape(const struct tensor *tensor)
{
    REQUIRE(tensor->rows >= 0 && tensor->columns >= 0 && tensor->elements >= 0);
    REQUIRE(tensor->rank > 2 || (__int128)tensor->rows * tensor->columns == tensor->elements);
    size_t element_bytes = tensor->is_f64 ? sizeof(double) : (size_t)dtype_bytes(tensor->dtype);
    REQUIRE((__int128)tensor->elements * element_bytes == tensor->data.count);
}

/* Each tensor lies within the file, and after the one before it. */
static void check_shard(const struct shard *shard)
{
    check_is_in_model(shard->path);
    const char *free_from = shard->file.start;
    const char *end = shard->file.start + shard->file.count;
    for (size_t i = 0; i < shard->tensors.count; i++) {
        const struct tensor *tensor = &shard->tensors.items[i];
        REQUIRE(tensor->name);
        REQUIRE(tensor->data.start >= free_from && tensor->data.start <= end);
        REQUIRE(tensor->data.count <= (size_t)(end - tensor->data.start));
        free_from = tensor->data.start + tensor->data.count;
        if (tensor->dtype)
            check_shape(tensor);
    }
}

/* By rows, as `matmul` reads its A: that is all that `load` does, and a transposition. */
static bool read_values(const struct tensor *tensor, struct problem *problem)
{
    struct values values = {0};
    bool read = values_read_by_rows(&values, tensor, problem);
    size_t bytes = tensor->elements * dtype_bytes(tensor->dtype);
    REQUIRE(!read || !__asan_region_is_poisoned((void *)values.data, bytes));
    values_destroy(&values);
    return read;
}

static bool load(const struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        check_shard(shard);

    struct options options = {.operands = {&path, 1}, .prefix = ""};
    struct selection selection = {0};
    bool loaded = selection_make(&selection, checkpoint, &options, problem);
    REQUIRE(!loaded || selection.count > 0);
    for (size_t i = 0; loaded && i < selection.count; i++) {
        problem->text[0] = '\0'; /* it may say why another tensor was skipped */
        loaded = read_values(selection.choices[i].tensor, problem);
    }
    selection_destroy(&selection);
    return loaded;
}

/* A path and a colon, with nothing after them, are no reason. */
static bool gives_reason(const char *text)
{
    size_t bytes = strlen(text);
    return bytes > strlen(": ") && strcmp(text + bytes - strlen(": "), ": ") != 0;
}

void loading_try(const char *name)
{
    struct path path = in_model(name);
    struct problem problem = {""};
    struct checkpoint checkpoint;
    if (!checkpoint_open(&checkpoint, path.text, &problem) ||
        !load(&checkpoint, path.text, &problem))
        REQUIRE(gives_reason(problem.text));
    checkpoint_close(&checkpoint);
}
