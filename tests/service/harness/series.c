/* All values are small whole numbers, so every sum is exact. An edition's products are therefore
 * computed once, and checking a result is comparing its bytes. */
#include "tests/service/harness/series.h"

#include "tests/support/matrix.h"

#include <limits.h>

enum {
    M = 2,
    K = 256,
    GREATEST_VALUE = 8,
    WEIGHTS = SERIES_COMMON_WEIGHTS + 1
};

static const struct part {
    const char *name; /* with a "#" for the edition's number */
    amxgemm_dtype dtype;
    int rows, columns; /* no rows for a vector */
    int lasts;         /* for so many editions */
} parts[] = {
    {"embed.weight", AMXGEMM_BF16, 2048, K, 2},
    {"layers.0.up.weight", AMXGEMM_F32, 96, K, 1},
    {"layers.0.down.weight", AMXGEMM_F32, 40, K, EDITIONS},
    {"layers.1.up.weight", AMXGEMM_BF16, 96, K, 4},
    {"layers.1.down.weight", AMXGEMM_BF16, 40, K, 1},
    {"layers.2.up.weight", AMXGEMM_F32, 96, K, 3},
    {"layers.2.down.weight", AMXGEMM_F32, 40, K, 1},
    {"output.weight", AMXGEMM_F32, 512, K, 1},
    {"adapter.#.weight", AMXGEMM_F32, 8, K, 1},
    {"adapter.#.bias", AMXGEMM_F32, 0, 8, 1},
    {"layers.0.norm.weight", AMXGEMM_BF16, 0, K, 1},
    {"layers.1.norm.weight", AMXGEMM_F32, 0, K, EDITIONS},
    {"table", AMXGEMM_F32, 0, 50000, 2},
};

static struct edition {
    char config[32];
    char names[COUNT(parts)][32];
    struct matrix values[COUNT(parts)];
    struct matrix products[WEIGHTS];
} editions[EDITIONS];

static struct matrix a;

static const char *type_of(const struct part *part)
{
    return part->dtype == AMXGEMM_F32 ? "F32" : "BF16";
}

static struct matrix whole_numbers(amxgemm_dtype dtype, int64_t rows, int64_t columns, int seed)
{
    struct random random = random_seeded(seed);
    struct matrix matrix = matrix_create(dtype, rows, columns, 0, 0);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            matrix_set(&matrix, i, j,
                       (double)random_between(&random, -GREATEST_VALUE, GREATEST_VALUE));
    return matrix;
}

static struct matrix multiply_plainly(const struct matrix *w)
{
    struct matrix c = matrix_create(AMXGEMM_F32, M, w->rows, 0, 0);
    for (int64_t j = 0; j < w->rows; j++) {
        for (int64_t i = 0; i < M; i++) {
            double sum = 0;
            for (int64_t p = 0; p < K; p++)
                sum += matrix_get(&a, i, p) * matrix_get(w, j, p);
            matrix_set(&c, i, j, sum);
        }
    }
    return c;
}

static void create(struct edition *edition, int number)
{
    snprintf(edition->config, sizeof edition->config, "{\"edition\": %d}", number);
    for (int i = 0; i < (int)COUNT(parts); i++) {
        const struct part *part = &parts[i];
        snprintf(edition->names[i], sizeof edition->names[i], "%s", part->name);
        char *mark = strchr(edition->names[i], '#');
        if (mark)
            *mark = (char)('0' + number);
        edition->values[i] = whole_numbers(part->dtype, part->rows ? part->rows : 1, part->columns,
                                           1 + i * EDITIONS + number / part->lasts);
        if (i < WEIGHTS)
            edition->products[i] = multiply_plainly(&edition->values[i]);
    }
}

void series_create(void)
{
    a = whole_numbers(AMXGEMM_F32, M, K, 0);
    for (int number = 0; number < EDITIONS; number++)
        create(&editions[number], number);
}

void series_destroy(void)
{
    for (struct edition *edition = editions; edition < editions + EDITIONS; edition++) {
        for (size_t i = 0; i < COUNT(parts); i++)
            matrix_destroy(&edition->values[i]);
        for (size_t i = 0; i < WEIGHTS; i++)
            matrix_destroy(&edition->products[i]);
    }
    matrix_destroy(&a);
}

static amxgemm_status add_part(amxgemm_draft *draft, const struct edition *edition, size_t i)
{
    const struct matrix *values = &edition->values[i];
    if (i < WEIGHTS) {
        amxgemm_weight_desc desc = desc_of(edition->names[i], values, AMXGEMM_NK);
        return amxgemm_draft_add_weight(draft, &desc, 0, NULL);
    }
    amxgemm_entry entry = amxgemm_entry_init();
    entry.name = edition->names[i];
    entry.kind = AMXGEMM_ENTRY_TENSOR;
    entry.rank = 1;
    entry.shape[0] = values->columns;
    entry.type = type_of(&parts[i]);
    entry.bytes = matrix_bytes(values);
    return amxgemm_draft_add_bytes(draft, &entry, values->data);
}

static amxgemm_status add_config(amxgemm_draft *draft, const struct edition *edition)
{
    amxgemm_entry entry = amxgemm_entry_init();
    entry.name = "config.json";
    entry.kind = AMXGEMM_ENTRY_METADATA;
    entry.type = "";
    entry.bytes = strlen(edition->config);
    return amxgemm_draft_add_bytes(draft, &entry, edition->config);
}

amxgemm_status series_publish(amxgemm_client *client, const char *model, int edition)
{
    amxgemm_model_desc desc = amxgemm_model_desc_init();
    desc.name = model;
    desc.flags = AMXGEMM_REPLACE;
    amxgemm_draft *draft = NULL;
    amxgemm_status status = amxgemm_draft_begin(client, &desc, &draft);
    if (status == AMXGEMM_OK)
        status = add_config(draft, &editions[edition]);
    for (size_t i = 0; status == AMXGEMM_OK && i < COUNT(parts); i++)
        status = add_part(draft, &editions[edition], i);
    if (status == AMXGEMM_OK)
        return amxgemm_draft_publish(draft, NULL);
    amxgemm_draft_discard(draft);
    return status;
}

static FILE *create_file(const struct path *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->text, name);
    FILE *file = fopen(path, "we");
    require(file);
    return file;
}

static char *safetensors_header(const struct edition *edition)
{
    json_t *header = json_object();
    json_int_t offset = 0;
    for (size_t i = 0; i < COUNT(parts); i++) {
        json_int_t rows = parts[i].rows;
        json_int_t columns = parts[i].columns;
        json_int_t end = offset + (json_int_t)matrix_bytes(&edition->values[i]);
        json_t *shape = rows ? json_pack("[I,I]", rows, columns) : json_pack("[I]", columns);
        json_object_set_new(header, edition->names[i],
                            json_pack("{s:s, s:o, s:[I,I]}", "dtype", type_of(&parts[i]), "shape",
                                      shape, "data_offsets", offset, end));
        offset = end;
    }
    char *text = json_dumps(header, 0);
    json_decref(header);
    require(text);
    return text;
}

struct path series_save(int number)
{
    const struct edition *edition = &editions[number];
    struct path folder = scratch_path();
    require(mkdir(folder.text, 0700) == 0);
    FILE *file = create_file(&folder, "config.json");
    require(fputs(edition->config, file) >= 0 && fclose(file) == 0);

    file = create_file(&folder, "model.safetensors");
    char *header = safetensors_header(edition);
    fwrite(&(uint64_t){strlen(header)}, sizeof(uint64_t), 1, file);
    fputs(header, file);
    free(header);
    for (size_t i = 0; i < COUNT(parts); i++)
        fwrite(edition->values[i].data, matrix_bytes(&edition->values[i]), 1, file);
    require(!ferror(file) && fclose(file) == 0);
    return folder;
}

static bool has_bytes(const struct matrix *expected, const void *actual)
{
    return memcmp(expected->data, actual, matrix_bytes(expected)) == 0;
}

/* Of the editions in `*candidates`, a bit each, leaves those that give all of the list's results.
 */
static amxgemm_status multiply(amxgemm_client *client, const amxgemm_weight_id *ids, size_t count,
                               unsigned *candidates)
{
    struct matrix results[WEIGHTS];
    amxgemm_op ops[WEIGHTS] = {0};
    for (size_t i = 0; i < count; i++) {
        results[i] = matrix_create(AMXGEMM_F32, M, parts[i].rows, 0, 0);
        ops[i] = op_of(ids[i], &a, &results[i]);
    }
    amxgemm_ticket ticket;
    amxgemm_status status = amxgemm_submit(client, ops, count, &ticket);
    if (status == AMXGEMM_OK)
        status = amxgemm_wait(client, ticket, -1);
    for (size_t i = 0; i < count; i++) {
        unsigned matches = 0;
        for (int number = 0; number < EDITIONS; number++)
            matches |= has_bytes(&editions[number].products[i], results[i].data) << number;
        if (status == AMXGEMM_OK && !(*candidates & matches))
            fail_with("a mixed model: %s is of the editions %#x, and the rest of %#x",
                      parts[i].name, matches, *candidates);
        *candidates &= matches;
        matrix_destroy(&results[i]);
    }
    return status;
}

static amxgemm_entry find(const amxgemm_model *model, const char *name, amxgemm_entry_kind kind)
{
    amxgemm_entry entry = amxgemm_entry_init();
    if (amxgemm_model_find(model, name, &entry) != AMXGEMM_OK)
        fail_with("a partial model: it lacks %s", name);
    assert_int_equal(entry.kind, kind);
    return entry;
}

static amxgemm_status read_config(amxgemm_model *model, int *number)
{
    char text[sizeof editions->config] = "";
    amxgemm_entry entry = find(model, "config.json", AMXGEMM_ENTRY_METADATA);
    require(entry.bytes < sizeof text);
    amxgemm_status status = amxgemm_model_read(model, entry.name, 0, entry.bytes, text);
    for (*number = 0; status == AMXGEMM_OK && strcmp(text, editions[*number].config) != 0;)
        if (++*number == EDITIONS)
            fail_with("no edition has the config %s", text);
    return status;
}

static amxgemm_status check_tensor(amxgemm_model *model, const struct edition *edition, size_t i)
{
    amxgemm_entry entry = find(model, edition->names[i], AMXGEMM_ENTRY_TENSOR);
    assert_string_equal(entry.type, type_of(&parts[i]));
    require(entry.rank == 1 && entry.shape[0] == parts[i].columns);
    require(entry.bytes == matrix_bytes(&edition->values[i]));
    struct matrix read = matrix_create(parts[i].dtype, 1, parts[i].columns, 0, 0);
    amxgemm_status status = amxgemm_model_read(model, entry.name, 0, entry.bytes, read.data);
    if (status == AMXGEMM_OK && !has_bytes(&edition->values[i], read.data))
        fail_with("a mixed model: %s is not that of %s", entry.name, edition->config);
    matrix_destroy(&read);
    return status;
}

amxgemm_status series_check_version(amxgemm_client *client, amxgemm_model *model, int *edition)
{
    amxgemm_model_info info = amxgemm_model_info_init();
    assert_ok(amxgemm_model_describe(model, &info));
    if (info.entries != COUNT(parts) + 1)
        fail_with("a partial or mixed model: it has %d entries", (int)info.entries);

    amxgemm_status status = read_config(model, edition);
    for (size_t i = WEIGHTS; status == AMXGEMM_OK && i < COUNT(parts); i++)
        status = check_tensor(model, &editions[*edition], i);
    if (status != AMXGEMM_OK)
        return status;
    amxgemm_weight_id ids[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++)
        ids[i] = find(model, editions[*edition].names[i], AMXGEMM_ENTRY_WEIGHT).weight;
    return multiply(client, ids, WEIGHTS, &(unsigned){1U << *edition});
}

amxgemm_status series_look_up(amxgemm_client *client, const char *model,
                              amxgemm_weight_id ids[SERIES_COMMON_WEIGHTS])
{
    amxgemm_status status = AMXGEMM_OK;
    for (size_t i = 0; status == AMXGEMM_OK && i < SERIES_COMMON_WEIGHTS; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%s", model, parts[i].name);
        amxgemm_weight_info info = amxgemm_weight_info_init();
        status = amxgemm_lookup(client, name, &info);
        ids[i] = info.id;
    }
    return status;
}

amxgemm_status series_check_weights(amxgemm_client *client,
                                    const amxgemm_weight_id ids[SERIES_COMMON_WEIGHTS],
                                    int *edition)
{
    unsigned candidates = (1U << EDITIONS) - 1;
    amxgemm_status status = multiply(client, ids, SERIES_COMMON_WEIGHTS, &candidates);
    *edition = ffs((int)candidates) - 1;
    return status;
}
