/* What the processor can run, and how much it caches. */
#ifndef PLATFORM_CPU_H
#define PLATFORM_CPU_H

#include <stdint.h>

enum cpu_feature {
    CPU_AVX2 = 1 << 0, /* with FMA and F16C */
    CPU_AVX512F = 1 << 1,
    CPU_AVX512BW = 1 << 2,
    CPU_AVX512VNNI = 1 << 3,
    CPU_AVX512BF16 = 1 << 4,
    CPU_AMX = 1 << 5,     /* only once amx_enable has succeeded */
    CPU_AVXVNNI = 1 << 6, /* with AVX2 */
};

/* How a core reads memory fastest. The wrong style can cost a fifth of its bandwidth. */
enum read_style {
    READ_MANY_STREAMS, /* Ice Lake: in eight places at once, fetching to L1 */
    READ_FEW_STREAMS,  /* Zen 5: in two */
    READ_THROUGH_L2,   /* Zen 4: in two, fetching no nearer than L2 */
    READ_STYLE_COUNT
};

enum {
    FEW_STREAMS = 2,
    MANY_STREAMS = 8
};

struct cpu {
    unsigned features;          /* those that the operating system has enabled too */
    int64_t l1_bytes, l2_bytes; /* of data, per core */
    int64_t l3_bytes;           /* shared; 0 if unknown */
    enum read_style read_style;
};

struct cpu cpu_detect(void);

#endif
