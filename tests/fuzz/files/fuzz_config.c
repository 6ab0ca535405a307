/* Fuzzes the reader of config.json. An input is that file, and quantize_config.json too, beside
 * quantised layers that never change. */
#include "tests/fuzz/files/framing.h"
#include "tests/fuzz/files/loading.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void put_model(const char *name, const char *header, size_t data_bytes)
{
    struct framed_file file = framing_build(FRAMING_SAFETENSORS, header, data_bytes);
    loading_put(name, file.content, file.bytes);
}

void fuzz_set_up(void)
{
    loading_set_up();
    put_model("gptq",
              "{" TENSOR("a.qweight", "I32", "[8,8]", "[0,256]") "," TENSOR(
                  "a.qzeros", "I32", "[2,1]", "[256,264]") "," TENSOR("a.scales", "F16", "[2,8]",
                                                                      "[264,296]") "}",
              296);
    put_model("fp8",
              "{" TENSOR("down_proj", "F8_E4M3", "[2,3,40]", "[0,240]") "," TENSOR(
                  "down_proj_scale_inv", "F32", "[2,2,2]", "[240,272]") "}",
              272);
}

void fuzz_write_seeds(void)
{
    const char *const configs[] = {
        "{\"quantization_config\":{\"quant_method\":\"gptq\",\"bits\":4,\"group_size\":32}}",
        "{\"checkpoint_format\":\"gptq_v2\",\"group_size\":-1,\"bits\":9223372036854775807}",
        "{\"quantization_config\":{\"quant_method\":\"AWQ\",\"version\":\"gemm\"},\"a\":Infinity}",
        "{\"hidden_size\":3,\"quantization_config\":{\"weight_block_size\":[2,32]}}",
        ("\xef\xbb\xbf{\"text_config\":{\"hidden_size\":40},\"compression_config\":{\"format\":"
         "\"dense\",\"config_groups\":{\"0\":{\"weights\":{\"block_structure\":[32,2]}}}}}"),
    };
    fuzz_seed_texts(configs, COUNT(configs));
}

void fuzz_run(const char *input, size_t bytes)
{
    loading_put("config.json", input, bytes);
    loading_put("quantize_config.json", input, bytes);
    loading_try("gptq");
    loading_try("fp8");
}
