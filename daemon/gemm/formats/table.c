/* The formats that a weight can be registered in. Each has the folder of its name, but that
 * GGUF's block types share one. */
#include "daemon/gemm/format.h"

#define FORMATS(ROW)                                                                               \
    ROW(f32)                                                                                       \
    ROW(bf16)                                                                                      \
    ROW(f16)                                                                                       \
    ROW(s8)                                                                                        \
    ROW(s4)                                                                                        \
    ROW(fp8)                                                                                       \
    ROW(q4_0)                                                                                      \
    ROW(q4_1)                                                                                      \
    ROW(q5_0)                                                                                      \
    ROW(q5_1)                                                                                      \
    ROW(q8_0)                                                                                      \
    ROW(q2_k)                                                                                      \
    ROW(q3_k)                                                                                      \
    ROW(q4_k)                                                                                      \
    ROW(q5_k)                                                                                      \
    ROW(q6_k)                                                                                      \
    ROW(iq4_nl)                                                                                    \
    ROW(iq4_xs)                                                                                    \
    ROW(mxfp4)

#define DECLARE(name) extern const struct format name##_format;
#define ADDRESS(name) &name##_format,

FORMATS(DECLARE)
const struct format *const format_table[] = {FORMATS(ADDRESS) NULL};
