/* The table of GGUF's tensor types. Those that cannot be loaded are here to be named, and so that a
 * file which is cut off inside one is noticed. */
#include "client/ctl/readers/gguf_types.h"

static const struct gguf_type types[] = {
    [0] = {"F32", 1, 4, .dtype = AMXGEMM_F32},
    [1] = {"F16", 1, 2, .dtype = AMXGEMM_F16},
    [2] = {"Q4_0", BLOCK_ELEMENTS, BLOCK_Q4_0_BYTES, .blocks = &block_q4_0},
    [3] = {"Q4_1", 32, .block_bytes = 20},
    [6] = {"Q5_0", 32, .block_bytes = 22},
    [7] = {"Q5_1", 32, .block_bytes = 24},
    [8] = {"Q8_0", BLOCK_ELEMENTS, BLOCK_Q8_0_BYTES, .blocks = &block_q8_0},
    [9] = {.name = "Q8_1"}, /* writers disagree on its size */
    [10] = {"Q2_K", 256, .block_bytes = 84},
    [11] = {"Q3_K", 256, .block_bytes = 110},
    [12] = {"Q4_K", 256, .block_bytes = 144},
    [13] = {"Q5_K", 256, .block_bytes = 176},
    [14] = {"Q6_K", 256, .block_bytes = 210},
    [15] = {"Q8_K", 256, .block_bytes = 292},
    [16] = {"IQ2_XXS", 256, .block_bytes = 66},
    [17] = {"IQ2_XS", 256, .block_bytes = 74},
    [18] = {"IQ3_XXS", 256, .block_bytes = 98},
    [19] = {"IQ1_S", 256, .block_bytes = 50},
    [20] = {"IQ4_NL", 32, .block_bytes = 18},
    [21] = {"IQ3_S", 256, .block_bytes = 110},
    [22] = {"IQ2_S", 256, .block_bytes = 82},
    [23] = {"IQ4_XS", 256, .block_bytes = 136},
    [24] = {"I8", 1, .block_bytes = 1},
    [25] = {"I16", 1, .block_bytes = 2},
    [26] = {"I32", 1, .block_bytes = 4},
    [27] = {"I64", 1, .block_bytes = 8},
    [28] = {"F64", 1, .block_bytes = 8},
    [29] = {"IQ1_M", 256, .block_bytes = 56},
    [30] = {"BF16", 1, 2, .dtype = AMXGEMM_BF16},
    [31] = {.name = "Q4_0_4_4"}, /* these three are withdrawn, but still published */
    [32] = {.name = "Q4_0_4_8"},
    [33] = {.name = "Q4_0_8_8"},
    [34] = {"TQ1_0", 256, .block_bytes = 54},
    [35] = {"TQ2_0", 256, .block_bytes = 66},
    [39] = {"MXFP4", 32, .block_bytes = 17},
    [40] = {"NVFP4", 64, .block_bytes = 36},
    [41] = {"Q1_0", 128, .block_bytes = 18},
};

struct gguf_type gguf_type_of(uint64_t code)
{
    return code < sizeof types / sizeof *types ? types[code] : (struct gguf_type){0};
}
