/* What the JSON files beside a safetensors checkpoint say of how its tensors are to be read. */
#ifndef CTL_READERS_CONFIG_H
#define CTL_READERS_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

enum {
    CONFIG_WORD_BYTES = 32
};

/* Whatever is not stated is zero or empty. */
struct config {
    const char *unreadable; /* the name of a file that is there, but is not JSON */
    bool is_quantised;
    char method[CONFIG_WORD_BYTES]; /* such as "gptq" */
    char format[CONFIG_WORD_BYTES]; /* of the method, such as "gptq_v2", "gemm" or "dense" */
    int64_t bits;                   /* of a code, in the first layers that it describes */
    int64_t group_size;             /* the inputs that share a scale */
    int64_t group_channels;         /* the outputs that do */
    int64_t hidden_size;
};

/* Most checkpoints need none of it, so this cannot fail. A scheme that lacks something says so. */
struct config config_read(const char *folder);

#endif
