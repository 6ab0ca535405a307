/* Fuzzes the files that name a model's sub-folders. An input is modules.json in one folder,
 * model_index.json in another, and a router's config in a third. */
#include "tests/fuzz/files/framing.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define ROUTER "[{\"path\":\"\",\"type\":\"Router\"}]"

void fuzz_set_up(void)
{
    loading_set_up();
    const char *const paths[] = {
        "s/model.safetensors",   "s/a/model.safetensors", "p/a/model.safetensors",
        "p/b/model.safetensors", "r/a/model.safetensors", "../model.safetensors", /* out of reach */
    };
    struct framed_file file =
        framing_build(FRAMING_SAFETENSORS, "{" TENSOR("w", "I8", "[1,2]", "[0,2]") "}", 2);
    for (size_t i = 0; i < COUNT(paths); i++)
        loading_put(paths[i], file.content, file.bytes);
    loading_put("s/b/config.json", "{}", strlen("{}"));
    loading_put("r/modules.json", ROUTER, strlen(ROUTER));
}

void fuzz_write_seeds(void)
{
    const char *const seeds[] = {
        "[{\"path\":\"\",\"type\":\"m.Transformer\"},{\"path\":\"./a/\",\"type\":\"Dense\"}]",
        "[{\"path\":\"b\",\"type\":\"Asym\"},{\"path\":\"c\",\"type\":\"Normalize\"}]",
        "[{\"path\":\"a/../../..\"},{\"path\":null}]",
        "{\"_class_name\":\"P\",\"a\":[\"l\",\"C\"],\"b\":[null,null],\"x\":NaN}",
        "{\"../..\":[\"l\",\"C\"]}",
        "\xef\xbb\xbf{\"types\":{\"a\":\"Dense\",\"\":\"Router\"}}",
    };
    fuzz_seed_texts(seeds, COUNT(seeds));
}

void fuzz_run(const char *input, size_t bytes)
{
    loading_put("s/modules.json", input, bytes);
    loading_put("p/model_index.json", input, bytes);
    loading_put("r/router_config.json", input, bytes);
    loading_try("s");
    loading_try("p");
    loading_try("r");
}
