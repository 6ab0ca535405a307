/* Fuzzes the .npy reader. An input is a whole file, which `amxgemmctl load` will take as it is. */
#include "tests/fuzz/files/framing.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <string.h>

enum {
    VERSION_OFFSET = 6
};

static const struct framing version_1 = {"\x93NUMPY\x01\x00", 8, sizeof(uint16_t)};
static const struct framing version_2 = {"\x93NUMPY\x02\x00", 8, sizeof(uint32_t)};

void fuzz_set_up(void)
{
    loading_set_up();
}

static void seed_array(struct framing version, const char *type, const char *order,
                       const char *shape, size_t data_bytes)
{
    char header[128];
    snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", type,
             order, shape);
    struct framed_file file = framing_build(version, header, data_bytes);
    fuzz_seed(file.content, file.bytes);
}

void fuzz_write_seeds(void)
{
    seed_array(version_1, "'<f4'", "False", "(2, 3)", 24);
    seed_array(version_2, "'>f8'", "True", "(2L, 2L)", 32);
    seed_array(version_1, "'>f2'", "True", "(3, 1)", 6);
    seed_array(version_1, "'>i8'", "True", "(2, 2)", 32);
    seed_array(version_1, "'>c8'", "True", "(1, 2, 1, 2)", 32);
    seed_array(version_1, "'|i1'", "False", "(4,)", 4);
    seed_array(version_1, "'<f4'", "False", "(4294967296, 0, 9223372036854775807)", 0);
    seed_array(version_1, "'|O'", "False", "()", 3);
    seed_array(version_1, "[('x', '<f4')]", "False", "(1,)", 4);

    /* What people have in hand instead. libFuzzer finds the rest from the comparisons. */
    const char *const other_formats[] = {"PK\x03\x04 weight.npy", "\xef\xbb\xbf <html>",
                                         "\x80\x02"};
    fuzz_seed_texts(other_formats, COUNT(other_formats));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed)
{
    bool is_version_1 = bytes > VERSION_OFFSET && data[VERSION_OFFSET] == 1;
    return framing_mutate(is_version_1 ? version_1 : version_2, data, bytes, capacity, seed);
}

void fuzz_run(const char *input, size_t bytes)
{
    loading_put("weight.npy", input, bytes);
    loading_try("weight.npy");
}
