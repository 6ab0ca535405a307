/* Builds editions of the model, and recognises them. */
#include "tests/service/harness/known_model.h"

struct layer {
    char name[24];
    float values[LAYER_N * LAYER_K];
};

struct others {
    char config[32];
    float norm[LAYER_K];
    uint8_t table[TABLE_BYTES];
};

float layer_value(int edition, int layer)
{
    return (float)(100 * edition + layer);
}

static amxgemm_weight_desc describe_layer(struct layer *memory, int edition, int layer)
{
    snprintf(memory->name, sizeof memory->name, "layer%d", layer);
    struct matrix w = matrix_view(memory->values, AMXGEMM_F32, LAYER_N, LAYER_K, 0);
    matrix_fill(&w, layer_value(edition, layer));
    return desc_of(memory->name, &w, AMXGEMM_NK);
}

static struct others others_of(int edition)
{
    struct others others = {0};
    snprintf(others.config, sizeof others.config, "{\"edition\": %d}", edition);
    for (int i = 0; i < LAYER_K; i++)
        others.norm[i] = (float)(edition + i);
    for (int i = 0; i < TABLE_BYTES; i++)
        others.table[i] = (uint8_t)(edition + i * 7 + i / 256);
    return others;
}

amxgemm_draft *begin_draft(amxgemm_client *client, const char *name, const char *prefix,
                           uint32_t flags)
{
    amxgemm_model_desc desc = amxgemm_model_desc_init();
    desc.name = name;
    desc.prefix = prefix;
    desc.flags = flags;
    amxgemm_draft *draft;
    assert_ok(amxgemm_draft_begin(client, &desc, &draft));
    return draft;
}

amxgemm_status add_layer(amxgemm_draft *draft, int edition, int layer)
{
    struct layer memory;
    amxgemm_weight_desc desc = describe_layer(&memory, edition, layer);
    return amxgemm_draft_add_weight(draft, &desc, 0, NULL);
}

amxgemm_status register_layer(amxgemm_client *client, const char *name, int edition, int layer,
                              uint32_t flags, amxgemm_weight_id *id)
{
    struct layer memory;
    amxgemm_weight_desc desc = describe_layer(&memory, edition, layer);
    desc.name = name;
    desc.flags = flags;
    return amxgemm_register(client, &desc, id ? id : &(amxgemm_weight_id){0});
}

amxgemm_status add_other_entries(amxgemm_draft *draft, int edition)
{
    const struct others others = others_of(edition);
    const size_t size = sizeof(amxgemm_entry);
    const amxgemm_entry table = {size,
                                 "table",
                                 AMXGEMM_ENTRY_TENSOR,
                                 2,
                                 {100, TABLE_BYTES / 100},
                                 "U8",
                                 .bytes = TABLE_BYTES};
    const amxgemm_entry norm = {size,      "norm", AMXGEMM_ENTRY_TENSOR,       1,
                                {LAYER_K}, "F32",  .bytes = sizeof others.norm};
    const amxgemm_entry config = {size, "config.json", AMXGEMM_ENTRY_METADATA,
                                  .bytes = sizeof others.config};
    amxgemm_status status = amxgemm_draft_add_bytes(draft, &table, others.table);
    status = status ? status : amxgemm_draft_add_bytes(draft, &norm, others.norm);
    return status ? status : amxgemm_draft_add_bytes(draft, &config, others.config);
}

amxgemm_status publish_edition(amxgemm_client *client, const char *name, int edition,
                               uint32_t flags, amxgemm_model **out)
{
    amxgemm_model_desc desc = {sizeof desc, name, .flags = flags};
    amxgemm_draft *draft;
    amxgemm_status status = amxgemm_draft_begin(client, &desc, &draft);
    for (int layer = MODEL_LAYERS - 1; layer >= 0 && status == AMXGEMM_OK; layer--)
        status = add_layer(draft, edition, layer);
    if (status == AMXGEMM_OK && (status = add_other_entries(draft, edition)) == AMXGEMM_OK)
        return amxgemm_draft_publish(draft, out);
    amxgemm_draft_discard(draft);
    return status;
}

amxgemm_model *open_model(amxgemm_client *client, const char *name)
{
    amxgemm_model *model;
    assert_ok(amxgemm_model_open(client, name, 0, &model));
    return model;
}

amxgemm_model_info describe_model(const amxgemm_model *model)
{
    amxgemm_model_info info = amxgemm_model_info_init();
    assert_ok(amxgemm_model_describe(model, &info));
    return info;
}

amxgemm_entry find_entry(const amxgemm_model *model, const char *name)
{
    amxgemm_entry entry = amxgemm_entry_init();
    assert_ok(amxgemm_model_find(model, name, &entry));
    return entry;
}

struct layer_ids pinned_ids(const amxgemm_model *model)
{
    struct layer_ids ids;
    for (int layer = 0; layer < MODEL_LAYERS; layer++) {
        char name[24];
        snprintf(name, sizeof name, "layer%d", layer);
        ids.of[layer] = find_entry(model, name).weight;
    }
    return ids;
}

struct layer_ids flat_ids(amxgemm_client *client, const char *prefix)
{
    struct layer_ids ids;
    for (int layer = 0; layer < MODEL_LAYERS; layer++) {
        char name[64];
        snprintf(name, sizeof name, "%slayer%d", prefix, layer);
        ids.of[layer] = look_up(client, name).id;
    }
    return ids;
}

static amxgemm_op first_column_of(amxgemm_weight_id id, float c[LAYER_N])
{
    static float a[LAYER_K] = {1};
    struct matrix a_view = matrix_view(a, AMXGEMM_F32, 1, LAYER_K, 0);
    struct matrix c_view = matrix_view(c, AMXGEMM_F32, 1, LAYER_N, 0);
    return op_of(id, &a_view, &c_view);
}

float value_of(amxgemm_client *client, amxgemm_weight_id id)
{
    float c[LAYER_N];
    amxgemm_op op = first_column_of(id, c);
    assert_ok(amxgemm_matmul(client, &op));
    return c[LAYER_N - 1];
}

amxgemm_status try_edition(amxgemm_client *client, struct layer_ids ids, int *edition)
{
    float c[MODEL_LAYERS][LAYER_N];
    amxgemm_op ops[MODEL_LAYERS];
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        ops[layer] = first_column_of(ids.of[layer], c[layer]);
    amxgemm_ticket ticket;
    amxgemm_status status = amxgemm_submit(client, ops, MODEL_LAYERS, &ticket);
    if (status != AMXGEMM_OK || (status = amxgemm_wait(client, ticket, -1)))
        return status;
    *edition = (int)c[0][0] / 100;
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        for (int j = 0; j < LAYER_N; j++)
            if (c[layer][j] != layer_value(*edition, layer))
                fail_with("layer %d has %g in edition %d", layer, c[layer][j], *edition);
    return AMXGEMM_OK;
}

int edition_of(amxgemm_client *client, struct layer_ids ids)
{
    int edition;
    assert_ok(try_edition(client, ids, &edition));
    return edition;
}

int edition_of_model(amxgemm_client *client, amxgemm_model *model)
{
    assert_int_equal(describe_model(model).entries, MODEL_ENTRIES);
    int edition = edition_of(client, pinned_ids(model));
    const struct others expected = others_of(edition);
    struct others read;
    assert_ok(amxgemm_model_read(model, "config.json", 0, sizeof read.config, read.config));
    assert_ok(amxgemm_model_read(model, "norm", 0, sizeof read.norm, read.norm));
    assert_ok(amxgemm_model_read(model, "table", 0, sizeof read.table, read.table));
    assert_memory_equal(&read, &expected, sizeof read);
    return edition;
}

int current_edition(amxgemm_client *client, const char *name)
{
    amxgemm_model *model = open_model(client, name);
    int edition = edition_of_model(client, model);
    amxgemm_model_close(model);
    return edition;
}

void assert_model_is_gone(amxgemm_client *client, const char *name)
{
    assert_fails(amxgemm_model_open(client, name, 0, &(amxgemm_model *){0}), NOT_FOUND,
                 "no model is named");
    char flat[64];
    snprintf(flat, sizeof flat, "%s/layer0", name);
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_lookup(client, flat, &info), NOT_FOUND, "no weight is named");
}
