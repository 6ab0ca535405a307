/* Fuzzes the .safetensors reader. An input is a whole file, which `amxgemmctl load` will take as it
 * is. */
#include "tests/fuzz/files/framing.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

void fuzz_set_up(void)
{
    loading_set_up();
}

static void seed_file(const char *header, size_t data_bytes)
{
    struct framed_file file = framing_build(FRAMING_SAFETENSORS, header, data_bytes);
    fuzz_seed(file.content, file.bytes);
}

/* Jansson is not instrumented, so libFuzzer cannot learn JSON from it. These show every form. */
void fuzz_write_seeds(void)
{
    seed_file("{}", 0);
    seed_file("{" TENSOR("w", "F32", "[2,3]", "[0,24]") "}", 24);
    seed_file("{" TENSOR("w", "F64", "[1,2]", "[0,16]") "}  ", 16);
    seed_file("{" TENSOR("b", "BF16", "[2,1]", "[4,8]") "," TENSOR("a", "I8", "[4]", "[0,4]") "}",
              8);
    seed_file("{" TENSOR("\\u001b\\u202e\\u00e9", "F4", "[2,2]", "[0,2]") "}", 2);
    seed_file("{" TENSOR("w", "F16", "[4294967296,0,9223372036854775807]", "[0,0]") "}", 0);
    seed_file("{" TENSOR("w", "U8", "[-1,1.5]", "[0,9223372036854775807]") "}", 0);
    seed_file(
        "{\"__metadata__\":{\"a\":\"\\u0000\",\"b\":null}," TENSOR("s", "BOOL", "[]", "[0,1]") "}",
        1);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed)
{
    return framing_mutate(FRAMING_SAFETENSORS, data, bytes, capacity, seed);
}

void fuzz_run(const char *input, size_t bytes)
{
    loading_put("model.safetensors", input, bytes);
    loading_try("model.safetensors");
}
