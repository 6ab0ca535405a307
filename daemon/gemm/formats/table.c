/* The formats that a weight can be registered in. Each is defined in the folder of its name. */
#include "daemon/gemm/format.h"

#define FORMATS(ROW)                                                                               \
    ROW(f32)                                                                                       \
    ROW(bf16)                                                                                      \
    ROW(f16)                                                                                       \
    ROW(s8)                                                                                        \
    ROW(s4)                                                                                        \
    ROW(fp8)

#define DECLARE(name) extern const struct format name##_format;
#define ADDRESS(name) &name##_format,

FORMATS(DECLARE)
const struct format *const format_table[] = {FORMATS(ADDRESS) NULL};
