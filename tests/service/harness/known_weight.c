/* Makes up weights, and lays them out as callers would. */
#include "tests/service/harness/known_weight.h"

const struct weight_kind weight_kinds[] = {
    {AMXGEMM_F32, 0, false, false}, {AMXGEMM_F16, 0, false, false}, {AMXGEMM_BF16, 0, false, false},
    {AMXGEMM_S8, 0, true, false},   {AMXGEMM_S8, 0, true, true},    {AMXGEMM_S8, 32, true, false},
    {AMXGEMM_S8, 128, true, true},  {AMXGEMM_S4, 0, true, false},   {AMXGEMM_S4, 32, true, false},
    {AMXGEMM_S4, 96, true, true},   {AMXGEMM_S4, 128, true, true},
};
const size_t weight_kinds_count = COUNT(weight_kinds);

int64_t known_weight_group(const struct known_weight *w)
{
    return w->kind.group_size && w->kind.group_size < w->k ? w->kind.group_size : w->k;
}

static struct matrix random_dense(struct random *random, amxgemm_dtype dtype, int64_t rows,
                                  int64_t columns)
{
    struct matrix matrix = matrix_create(dtype, rows, columns, 0, 0);
    matrix_randomise(&matrix, random);
    return matrix;
}

struct known_weight known_weight_create(struct random *random, struct weight_kind kind, int64_t n,
                                        int64_t k)
{
    struct known_weight w = {.kind = kind, .n = n, .k = k};
    w.data = random_dense(random, kind.dtype == AMXGEMM_S4 ? AMXGEMM_S8 : kind.dtype, n, k);
    for (int64_t i = 0; kind.dtype == AMXGEMM_S4 && i < n * k; i++)
        w.data.data[i] = (char)((w.data.data[i] & 15) - 8);

    int64_t groups = (k - 1) / known_weight_group(&w) + 1;
    if (kind.scaled)
        w.scales = random_dense(random, AMXGEMM_F32, n, groups);
    if (kind.shifted)
        w.zero_points = random_dense(random, AMXGEMM_S8, n, groups);
    return w;
}

void known_weight_destroy(struct known_weight *w)
{
    matrix_destroy(&w->data);
    matrix_destroy(&w->scales);
    matrix_destroy(&w->zero_points);
}

float known_weight_scale(const struct known_weight *w, int64_t j, int64_t p)
{
    return w->scales.data ? (float)matrix_get(&w->scales, j, p / known_weight_group(w)) : 1;
}

double known_weight_unscaled(const struct known_weight *w, int64_t j, int64_t p)
{
    double data = matrix_get(&w->data, j, p);
    if (!w->zero_points.data)
        return data;
    return data - matrix_get(&w->zero_points, j, p / known_weight_group(w));
}

float known_weight_value(const struct known_weight *w, int64_t j, int64_t p)
{
    return (float)known_weight_unscaled(w, j, p) * known_weight_scale(w, j, p);
}

/* Returns bytes, each of two elements. */
static struct matrix to_nibbles(struct random *random, const struct matrix *values)
{
    struct matrix bytes =
        matrix_random(random, AMXGEMM_U8, values->rows, (values->columns + 1) / 2);
    for (int64_t row = 0; row < values->rows; row++) {
        for (int64_t column = 0; column < values->columns; column++) {
            int shift = column % 2 ? 4 : 0;
            int nibble = (int)matrix_get(values, row, column) & 15;
            int others = (int)matrix_get(&bytes, row, column / 2) & ~(15 << shift);
            matrix_set(&bytes, row, column / 2, others | nibble << shift);
        }
    }
    return bytes;
}

amxgemm_weight_desc known_weight_describe(const struct known_weight *w, struct random *random,
                                          amxgemm_layout layout, struct matrix *memory)
{
    *memory = transpose_of(random, &w->data);
    if (layout == AMXGEMM_NK) {
        struct matrix kn = *memory;
        *memory = transpose_of(random, &kn);
        matrix_destroy(&kn);
    }
    amxgemm_weight_desc desc = desc_of(NULL, memory, layout);
    if (w->kind.dtype == AMXGEMM_S4) {
        struct matrix values = *memory;
        *memory = to_nibbles(random, &values);
        matrix_destroy(&values);
        desc.data = memory->data;
        desc.ld = memory->ld == memory->columns ? 0 : 2 * memory->ld - random_between(random, 0, 1);
    }
    desc.dtype = w->kind.dtype;
    desc.group_size = w->kind.group_size;
    desc.activation_bits = is_floating(w->kind.dtype) ? 0 : 8; /* as the oracle assumes */
    desc.scales = (const float *)w->scales.data;
    desc.zero_points = (const int8_t *)w->zero_points.data;
    return desc;
}

void known_weight_register_as(amxgemm_client *client, struct random *random, struct known_weight *w,
                              const char *name, amxgemm_dtype store_as)
{
    struct matrix memory;
    amxgemm_layout layout = random_between(random, AMXGEMM_NK, AMXGEMM_KN);
    amxgemm_weight_desc desc = known_weight_describe(w, random, layout, &memory);
    desc.name = name;
    desc.store_as = store_as;
    if (store_as)
        desc.activation_bits = is_floating(store_as) ? 0 : 8;
    w->id = register_desc(client, desc);
    matrix_destroy(&memory);
}

void known_weight_register(struct service *service, struct known_weight *w)
{
    known_weight_register_as(service->client, &service->random, w, NULL, 0);
}

struct known_weight service_weight(struct service *service, struct weight_kind kind, int64_t n,
                                   int64_t k)
{
    struct known_weight w = known_weight_create(&service->random, kind, n, k);
    known_weight_register(service, &w);
    return w;
}

struct matrix known_weight_read_back(amxgemm_client *client, const struct known_weight *w)
{
    struct matrix values = matrix_create(AMXGEMM_F32, w->n, w->k, 0, 0);
    int64_t *rows = calloc(w->n, sizeof *rows);
    require(rows);
    for (int64_t j = 0; j < w->n; j++)
        rows[j] = j;
    amxgemm_status status = amxgemm_read_rows(client, w->id, rows, w->n, (float *)values.data);
    free(rows);
    assert_ok(status);
    return values;
}
