/* Fuzzes the shard index. An input is the index of a folder whose other files never change. */
#include "tests/fuzz/files/framing.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <string.h>

#define INDEX "model.safetensors.index.json"

/* Every name is one letter, for a mutation to turn into another. */
static void put_shard(const char *name, char first, char second)
{
    char header[256];
    snprintf(header, sizeof header,
             "{\"%c\":{\"dtype\":\"I8\",\"shape\":[1,2],\"data_offsets\":[0,2]},"
             "\"%c\":{\"dtype\":\"I8\",\"shape\":[2,1],\"data_offsets\":[2,4]}}",
             first, second);
    struct framed_file file = framing_build(FRAMING_SAFETENSORS, header, 4);
    loading_put(name, file.content, file.bytes);
}

void fuzz_set_up(void)
{
    loading_set_up();
    put_shard("1", 'a', 'b');
    put_shard("2", 'c', 'd');
    put_shard("3", 'a', 'c'); /* left over from another revision */
    loading_put("4", "<html>", strlen("<html>"));
    put_shard("../1", 'a', 'b'); /* which no index may reach */
}

void fuzz_write_seeds(void)
{
    const char *const indexes[] = {
        "{\"weight_map\":{\"a\":\"1\",\"b\":\"1\",\"c\":\"2\",\"d\":\"2\"}}",
        "{\"metadata\":{\"total_size\":8},\"weight_map\":{\"a\":\"1\",\"c\":\"3\"}}",
        "\xef\xbb\xbf {\"weight_map\":{\"a\":\"./1\",\"b\":\"4\"}}\n",
        "{\"weight_map\":{\"a\":\"../1\",\"b\":null}}",
        "{\"weight_map\":{\"a\":\"./../1\"}}",
    };
    fuzz_seed_texts(indexes, COUNT(indexes));
}

/* In a folder the index is known by its name, and on its own by its content. */
void fuzz_run(const char *input, size_t bytes)
{
    loading_put(INDEX, input, bytes);
    loading_try(".");
    loading_try(INDEX);
}
