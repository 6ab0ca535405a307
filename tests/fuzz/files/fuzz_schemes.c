/* Fuzzes the schemes of quantisation. Mutated JSON is seldom a valid file, so an input is a list of
 * tensors, from which this writes one. Its first byte picks a config.json. */
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define QUANTISED(settings) "{\"hidden_size\":4,\"quantization_config\":{" settings "}}"

enum config {
    NONE,
    GPTQ,
    GPTQ_V2,
    AWQ,
    GROUPS,
    BLOCKS
};
static const char *const configs[] = {
    [NONE] = "{}",
    [GPTQ] = QUANTISED("\"quant_method\":\"gptq\",\"group_size\":32"),
    [GPTQ_V2] = QUANTISED("\"quant_method\":\"gptq\",\"format\":\"gptq_v2\",\"bits\":3"),
    [AWQ] = QUANTISED("\"quant_method\":\"awq\""),
    [GROUPS] = QUANTISED("\"group_size\":32"),
    [BLOCKS] = QUANTISED("\"weight_block_size\":[2,32]"),
};

enum stem {
    LAYER,
    EXPERT_0,
    EXPERT_1,
    GATE_UP,
    DOWN
};
static const char *const stems[] = {"a.weight", "experts.0.w.weight", "experts.1.w.weight",
                                    "experts.gate_up_proj", "experts.down_proj"};

/* One that starts with a dot takes the place of the stem's last word. */
enum ending {
    BARE,
    PACKED,
    SCALE,
    ZERO_POINT,
    ORDER,
    SHAPE,
    SCALE_INV,
    MX_BLOCKS,
    MX_SCALES,
    QWEIGHT,
    QZEROS,
    SCALES,
    G_IDX
};
static const char *const endings[] = {"",        "_packed",    "_scale",  "_zero_point", "_g_idx",
                                      "_shape",  "_scale_inv", "_blocks", "_scales",     ".qweight",
                                      ".qzeros", ".scales",    ".g_idx",  ".absmax",     ".bias"};

enum type {
    F32,
    F16,
    I8,
    U8,
    I32,
    I64,
    E4M3,
    E8M0
};
static const struct {
    const char *name;
    size_t bytes;
} types[] = {{"F32", 4},     {"F16", 2},     {"I8", 1},   {"U8", 1},  {"I32", 4}, {"I64", 8},
             {"F8_E4M3", 1}, {"F8_E8M0", 1}, {"BF16", 2}, {"F64", 8}, {"NEW", 1}};

enum {
    MAX_RANK = 4,
    MAX_TENSORS = 12,
    MAX_DATA_BYTES = 1 << 14
};

/* As integers, the elements are `first`, `second`, and then their place modulo second + 1. */
struct record {
    uint8_t stem, ending, type, rank, shape[MAX_RANK];
    int8_t first;
    uint8_t second;
};

void fuzz_set_up(void)
{
    loading_set_up();
}

static void seed(enum config config, const struct record *records, size_t bytes)
{
    char input[1 + MAX_TENSORS * sizeof *records] = {(char)config};
    memcpy(input + 1, records, bytes);
    fuzz_seed(input, 1 + bytes);
}

#define SEED(config, ...)                                                                          \
    seed(config, (struct record[]){__VA_ARGS__}, sizeof((struct record[]){__VA_ARGS__}))

void fuzz_write_seeds(void)
{
    SEED(GPTQ, {LAYER, QWEIGHT, I32, 2, {8, 8}, 0, 9}, {LAYER, QZEROS, I32, 2, {2, 1}, 0, 0},
         {LAYER, SCALES, F16, 2, {2, 8}, 0, 0}, {LAYER, G_IDX, I32, 1, {64}, 0, 1});
    SEED(GPTQ_V2, {LAYER, QWEIGHT, I32, 2, {3, 32}, 0, 9}, {LAYER, QZEROS, I32, 2, {1, 3}, 0, 0},
         {LAYER, SCALES, F16, 2, {1, 32}, 0, 0});
    SEED(AWQ, {LAYER, QWEIGHT, I32, 2, {64, 3}, 0, 9}, {LAYER, QZEROS, I32, 2, {2, 3}, 0, 0},
         {LAYER, SCALES, F16, 2, {2, 24}, 0, 0});
    SEED(GROUPS, {LAYER, PACKED, I32, 2, {3, 8}, 0, 9}, {LAYER, SCALE, F32, 2, {3, 2}, 0, 0},
         {LAYER, SHAPE, I64, 1, {2}, 3, 64}, {LAYER, ZERO_POINT, I32, 2, {1, 2}, 0, 0},
         {LAYER, ORDER, I32, 1, {64}, 0, 1});
    SEED(NONE, {LAYER, PACKED, I32, 2, {3, 2}, 0, 9}, {LAYER, SCALE, F32, 2, {3, 1}, 0, 0},
         {LAYER, SHAPE, I32, 1, {2}, 3, 9}, {LAYER, ZERO_POINT, I8, 2, {3, 1}, 0, 0});
    SEED(NONE, {EXPERT_0, BARE, I8, 2, {2, 5}, 0, 9}, {EXPERT_0, SCALE, F32, 1, {2}, 0, 0},
         {EXPERT_1, BARE, I8, 2, {2, 5}, 0, 9}, {EXPERT_1, SCALE, F16, 0, {0}, 0, 0},
         {EXPERT_1, ZERO_POINT, I8, 0, {0}, 0, 0});
    SEED(BLOCKS, {DOWN, BARE, E4M3, 3, {2, 4, 40}, 0, 9},
         {DOWN, SCALE_INV, E8M0, 3, {2, 2, 2}, 0, 0});
    SEED(NONE, {GATE_UP, BARE, F16, 3, {2, 3, 4}, 0, 9}, {DOWN, BARE, F32, 3, {2, 2, 3}, 0, 0});
    SEED(NONE, {DOWN, MX_BLOCKS, U8, 4, {2, 3, 2, 16}, 0, 9},
         {DOWN, MX_SCALES, U8, 3, {2, 3, 2}, 0, 0});
    SEED(NONE, {LAYER, PACKED, U8, 2, {3, 32}, 0, 9}, {LAYER, SCALE, U8, 2, {3, 2}, 0, 0});
}

struct file {
    json_t *header;
    size_t data_bytes;
    char data[MAX_DATA_BYTES];
};

/* A tensor that is there already, or too large, is left out. */
static void add_tensor(struct file *file, const struct record *record)
{
    const char *stem = stems[record->stem % COUNT(stems)];
    const char *ending = endings[record->ending % COUNT(endings)];
    const int kept = (int)(ending[0] == '.' ? (size_t)(strrchr(stem, '.') - stem) : strlen(stem));
    char name[64];
    snprintf(name, sizeof name, "%.*s%s", kept, stem, ending);

    json_t *shape = json_array();
    size_t elements = 1;
    for (int i = 0; i < record->rank % (MAX_RANK + 1); i++) {
        json_array_append_new(shape, json_integer(record->shape[i]));
        elements *= record->shape[i];
    }
    const size_t type = record->type % COUNT(types);
    const size_t begin = file->data_bytes;
    const size_t end = begin + elements * types[type].bytes;
    if (end <= MAX_DATA_BYTES && !json_object_get(file->header, name)) {
        json_object_set_new(file->header, name,
                            json_pack("{s:s, s:O, s:[ii]}", "dtype", types[type].name, "shape",
                                      shape, "data_offsets", (int)begin, (int)end));
        for (size_t i = 0; i < elements; i++) {
            int64_t value = i == 0   ? record->first
                            : i == 1 ? record->second
                                     : (int64_t)(i % (record->second + 1));
            memcpy(file->data + begin + i * types[type].bytes, &value, types[type].bytes);
        }
        file->data_bytes = end;
    }
    json_decref(shape);
}

void fuzz_run(const char *input, size_t bytes)
{
    if (bytes == 0)
        return;
    const char *config = configs[(uint8_t)input[0] % COUNT(configs)];
    loading_put("config.json", config, strlen(config));

    struct file file = {.header = json_object()};
    const struct record *records = (const struct record *)(input + 1);
    for (size_t i = 0; i < (bytes - 1) / sizeof *records && i < MAX_TENSORS; i++)
        add_tensor(&file, &records[i]);

    static char content[2 * MAX_DATA_BYTES];
    const uint64_t length = json_dumpb(file.header, content + sizeof length, MAX_DATA_BYTES, 0);
    memcpy(content, &length, sizeof length);
    memcpy(content + sizeof length + length, file.data, file.data_bytes);
    json_decref(file.header);
    loading_put("model.safetensors", content, sizeof length + length + file.data_bytes);
    loading_try("model.safetensors");
}
