/* Opens a checkpoint, checks what comes back, and reads every value. */
#include "tests/fuzz/files/loading.h"

#include "client/ctl/commands/selection.h"
#include "client/ctl/commands/storing.h"
#include "proto/dtype.h"
#include "proto/number.h"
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
    struct path path = in_model(name);
    for (char *slash = path.text + strlen(in_model("").text); (slash = strchr(slash, '/'));) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash++ = '/';
    }
    fuzz_write_file(path.text, content, bytes);
}

static void check_is_in_model(const char *path)
{
    char real_path[PATH_MAX];
    REQUIRE(realpath(path, real_path) && strstr(real_path, MODEL));
}

static void check_shape(const struct tensor *tensor)
{
    REQUIRE(tensor->rows >= 0 && tensor->columns >= 0 && tensor->elements >= 0);
    REQUIRE(tensor->rank > 2 || (__int128)tensor->rows * tensor->columns == tensor->elements);
    if (number_is_in_blocks(tensor->dtype)) {
        REQUIRE(tensor->columns % number_block(tensor->dtype).elements == 0);
        REQUIRE((size_t)number_row_bytes(tensor->dtype, tensor->elements) == tensor->data.count);
        return;
    }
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

static bool is_readable(const void *start, int64_t bytes)
{
    return !__asan_region_is_poisoned((void *)start, bytes);
}

/* As `matmul` reads its A. */
static void read_by_rows(const struct tensor *tensor)
{
    struct values values = {0};
    if (values_read_by_rows(&values, tensor, &(struct problem){""}))
        REQUIRE(is_readable(values.data, tensor->elements * dtype_bytes(values.dtype)));
    values_destroy(&values);
}

static bool read_other(const struct entry *entry, struct problem *problem)
{
    struct values values = {0};
    REQUIRE(entry_type(entry) && entry->tensor->rank <= AMXGEMM_MAX_RANK);
    const bool is_read = values_read_bytes(&values, entry->tensor, problem);
    REQUIRE(!is_read || is_readable(values.data, (int64_t)entry->tensor->data.count));
    values_destroy(&values);
    return is_read;
}

/* What is made of a GGUF's keys can be read back. */
static void check_documents(const struct checkpoint *checkpoint)
{
    const struct document *document;
    STAILQ_FOREACH (document, &checkpoint->documents, link) {
        json_t *json = document->text ? json_loads(document->text, JSON_ALLOW_NUL, NULL) : NULL;
        REQUIRE(!document->text || json_is_object(json));
        json_decref(json);
    }
}

/* All that the library will read is there, and codes come with their scales. */
static void check_values(const struct values *values, const struct matrix *matrix)
{
    REQUIRE(values->n > 0 && values->k > 0);
    REQUIRE(is_readable(values->data, values->n * number_row_bytes(values->dtype, values->k)));
    const int64_t groups = values->group_size ? (values->k - 1) / values->group_size + 1 : 1;
    REQUIRE(!values->scales || is_readable(values->scales, values->n * groups * sizeof(float)));
    REQUIRE(!values->zero_points || is_readable(values->zero_points, values->n * groups));
    for (int64_t i = 0; values->group_index && i < values->k; i++)
        REQUIRE(values->group_index[i] >= 0 && values->group_index[i] < groups);
    REQUIRE(values->scales || number_is_floating(values->dtype) ||
            number_is_in_blocks(values->dtype) ||
            (values->dtype == AMXGEMM_S8 && matrix->scheme == SCHEME_NONE));
}

static bool read_choice(const struct choice *choice, const struct options *options,
                        struct problem *problem)
{
    if (!choice_is_weight(choice))
        return read_other(choice->entries[0], problem);
    REQUIRE(storing_estimate(&choice->entries[0]->matrix, options) >= 0);
    bool is_read = true;
    for (int64_t i = 0; is_read && i < choice_parts(choice); i++) {
        const struct matrix *matrix = &choice_entry(choice, i)->matrix;
        struct values values = {0};
        is_read = storing_read(matrix, choice_slice(choice, i), options, 0, &values, problem);
        if (is_read)
            check_values(&values, matrix);
        values_destroy(&values);
        if (matrix->codes->rank == 2 && dtype_bytes(matrix->codes->dtype))
            read_by_rows(matrix->codes);
    }
    return is_read;
}

static bool load(const struct checkpoint *checkpoint, const struct options *options,
                 struct problem *problem)
{
    struct selection selection = {0};
    bool loaded = selection_make(&selection, checkpoint, options, problem);
    REQUIRE(!loaded || selection.count > 0);
    for (size_t i = 0; loaded && i < selection.count; i++)
        loaded = read_choice(&selection.choices[i], options, problem);
    selection_destroy(&selection);
    return loaded;
}

/* A path and a colon, with nothing after them, are no reason. */
static bool gives_reason(const char *text)
{
    size_t bytes = strlen(text);
    return bytes > strlen(": ") && strcmp(text + bytes - strlen(": "), ": ") != 0;
}

/* Once as it is, and once with the options that change most. */
static void try_loads(const struct checkpoint *checkpoint, const char *path)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        check_shard(shard);
    check_documents(checkpoint);

    struct options options = {.operands = {&path, 1}, .prefix = ""};
    struct problem problem = {""};
    REQUIRE(load(checkpoint, &options, &problem) || gives_reason(problem.text));
    options.stack_experts = options.has_layout = true;
    options.layout = AMXGEMM_KN;
    options.store_as = AMXGEMM_S4;
    problem.text[0] = '\0';
    REQUIRE(load(checkpoint, &options, &problem) || gives_reason(problem.text));
}

void loading_try(const char *name)
{
    struct path path = in_model(name);
    struct problem problem = {""};
    struct checkpoint checkpoint;
    if (checkpoint_open(&checkpoint, (const char *[]){path.text}, 1, NULL, &problem))
        try_loads(&checkpoint, path.text);
    else
        REQUIRE(gives_reason(problem.text));
    checkpoint_close(&checkpoint);
}
