/* Fuzzes the GGUF reader. An input is a whole file, which `amxgemmctl load` will take as it is. It
 * is named as the first of two parts, and the second never changes. */
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/values.h"
#include "proto/number.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

#define FIRST_PART "model-00001-of-00002.gguf"
#define SECOND_PART "model-00002-of-00002.gguf"

enum value_type {
    UINT32 = 4,
    STRING = 8,
    ARRAY = 9,
    FLOAT64 = 12
};

enum tensor_type {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q8_0 = 8,
    Q6_K = 14,
    BF16 = 30,
    UNKNOWN = 99
};

enum {
    ALIGNMENT = 32,
    BLOCK_ELEMENTS = 32,
    BLOCK_Q8_0_BYTES = 34,
    BLOCK_Q4_0_BYTES = 18
};

/* ---- Seeds ---------------------------------------------------------------------------------- */

struct file {
    size_t bytes;
    char content[1024];
};

static void put(struct file *file, const void *field, size_t bytes)
{
    REQUIRE(bytes <= sizeof file->content - file->bytes);
    memcpy(file->content + file->bytes, field, bytes);
    file->bytes += bytes;
}

static void put_32(struct file *file, uint32_t number)
{
    put(file, &number, sizeof number);
}

static void put_64(struct file *file, uint64_t number)
{
    put(file, &number, sizeof number);
}

static void put_string(struct file *file, const char *text)
{
    put_64(file, strlen(text));
    put(file, text, strlen(text));
}

static struct file start_file(uint64_t tensors, uint64_t pairs)
{
    struct file file = {0};
    put(&file, "GGUF\3\0\0\0", 8);
    put_64(&file, tensors);
    put_64(&file, pairs);
    return file;
}

static void put_pair(struct file *file, const char *key, uint32_t value)
{
    put_string(file, key);
    put_32(file, UINT32);
    put_32(file, value);
}

static void put_entry(struct file *file, const char *name, enum tensor_type type, uint64_t rows,
                      uint64_t columns, uint64_t offset)
{
    put_string(file, name);
    put_32(file, 2);
    put_64(file, columns);
    put_64(file, rows);
    put_32(file, type);
    put_64(file, offset);
}

/* The data counts up from 0, byte by byte. */
static struct file finish_file(struct file file, size_t alignment, size_t data_bytes)
{
    while (file.bytes % alignment != 0)
        put(&file, "", 1);
    for (size_t i = 0; i < data_bytes; i++)
        put(&file, &(uint8_t){i}, 1);
    return file;
}

static struct file one_matrix(enum tensor_type type, uint64_t columns, size_t data_bytes)
{
    struct file file = start_file(1, 0);
    put_entry(&file, "w", type, 2, columns, 0);
    return finish_file(file, ALIGNMENT, data_bytes);
}

static struct file out_of_order(void)
{
    struct file file = start_file(3, 1);
    put_pair(&file, "general.alignment", 8);
    put_entry(&file, "a", Q4_0, 1, 32, 16);
    put_entry(&file, "b", UNKNOWN, 1, 1, 8);
    put_entry(&file, "c", BF16, 1, 3, 0);
    return finish_file(file, 8, 16 + BLOCK_Q4_0_BYTES);
}

static struct file nested_arrays(void)
{
    struct file file = start_file(0, 1);
    put_string(&file, "nested");
    put_32(&file, ARRAY);
    put_32(&file, ARRAY);
    put_64(&file, 2);
    put_32(&file, STRING);
    put_64(&file, 1);
    put_string(&file, "token");
    put_32(&file, FLOAT64);
    put_64(&file, 1);
    put_64(&file, 0);
    return file;
}

static struct file part(uint32_t index, const char *tensor)
{
    struct file file = start_file(1, 3);
    put_pair(&file, "split.no", index);
    put_pair(&file, "split.count", 2);
    put_pair(&file, "split.tensors.count", 2);
    put_entry(&file, tensor, F16, 1, 1, 0);
    return finish_file(file, ALIGNMENT, 2);
}

void fuzz_set_up(void)
{
    loading_set_up();
    struct file second = part(1, "b");
    loading_put(SECOND_PART, second.content, second.bytes);
}

void fuzz_write_seeds(void)
{
    const struct file seeds[] = {
        one_matrix(F32, 3, 24),
        one_matrix(Q8_0, 32, 2 * BLOCK_Q8_0_BYTES),
        one_matrix(Q4_0, 64, 4 * BLOCK_Q4_0_BYTES),
        one_matrix(Q6_K, 256, 420),
        out_of_order(),
        nested_arrays(),
        part(0, "a"),
    };
    for (size_t i = 0; i < COUNT(seeds); i++)
        fuzz_seed(seeds[i].content, seeds[i].bytes);
}

/* ---- Runs ----------------------------------------------------------------------------------- */

/* As GGUF defines the two types. */
static float value_at(const struct tensor *tensor, int64_t index)
{
    const int64_t i = index % BLOCK_ELEMENTS;
    const char *block =
        tensor->data.start + index / BLOCK_ELEMENTS * number_block(tensor->dtype).bytes;
    const char *codes = block + sizeof(uint16_t);
    const int level = tensor->dtype == AMXGEMM_Q8_0
                          ? (int8_t)codes[i]
                          : ((uint8_t)codes[i % 16] >> i / 16 * 4 & 0xF) - 8;
    return (float)level * f32_from_f16(*(const unaligned_u16 *)block);
}

/* Taking the blocks apart must keep their values. */
static void check_blocks(const struct tensor *tensor)
{
    struct problem problem;
    struct values values = {.n = tensor->elements / tensor->columns, .k = tensor->columns};
    REQUIRE(values_read(&values, tensor, &problem) && values_separate(&values, &problem) &&
            values_expand(&values, &problem));
    for (int64_t i = 0; i < tensor->elements; i++) {
        float value = ((const float *)values.data)[i];
        REQUIRE(value == value_at(tensor, i) || (isnan(value) && isnan(value_at(tensor, i))));
    }
    values_destroy(&values);
}

void fuzz_run(const char *input, size_t bytes)
{
    loading_put(FIRST_PART, input, bytes);
    loading_try(FIRST_PART);

    struct problem problem;
    struct tensor_list tensors = {0};
    if (reader_parse((struct bytes){input, bytes}, &tensors, &problem))
        for (size_t i = 0; i < tensors.count; i++)
            if (values_integers_of(tensors.items[i].dtype) && tensors.items[i].elements > 0)
                check_blocks(&tensors.items[i]);
    tensor_list_destroy(&tensors);
}
