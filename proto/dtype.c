/* The table of element types' names. */
#include "proto/dtype.h"

#include "proto/number.h"

static const char *const names[] = {
    [AMXGEMM_F32] = "f32",       [AMXGEMM_BF16] = "bf16",   [AMXGEMM_F16] = "f16",
    [AMXGEMM_S8] = "s8",         [AMXGEMM_U8] = "u8",       [AMXGEMM_S32] = "s32",
    [AMXGEMM_S4] = "s4",         [AMXGEMM_Q4_0] = "q4_0",   [AMXGEMM_Q4_1] = "q4_1",
    [AMXGEMM_Q5_0] = "q5_0",     [AMXGEMM_Q5_1] = "q5_1",   [AMXGEMM_Q8_0] = "q8_0",
    [AMXGEMM_Q2_K] = "q2_k",     [AMXGEMM_Q3_K] = "q3_k",   [AMXGEMM_Q4_K] = "q4_k",
    [AMXGEMM_Q5_K] = "q5_k",     [AMXGEMM_Q6_K] = "q6_k",   [AMXGEMM_IQ4_NL] = "iq4_nl",
    [AMXGEMM_IQ4_XS] = "iq4_xs", [AMXGEMM_MXFP4] = "mxfp4", [AMXGEMM_F8_E4M3] = "fp8",
};

bool dtype_is_known(uint32_t dtype)
{
    return dtype < sizeof names / sizeof names[0] && names[dtype];
}

const char *dtype_name(uint32_t dtype)
{
    return dtype_is_known(dtype) ? names[dtype] : "unknown";
}

amxgemm_dtype dtype_from_name(const char *name)
{
    for (amxgemm_dtype dtype = AMXGEMM_F32; dtype_is_known(dtype); dtype++)
        if (strcmp(name, names[dtype]) == 0)
            return dtype;
    return 0;
}

int64_t dtype_bytes(uint32_t dtype)
{
    return dtype_is_known(dtype) && dtype != AMXGEMM_S4 && !number_is_in_blocks(dtype)
               ? number_bytes(dtype)
               : 0;
}
