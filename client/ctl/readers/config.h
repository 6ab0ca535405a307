/* What the JSON files beside a safetensors checkpoint say of how its tensors are to be read. */
#ifndef CTL_READERS_CONFIG_H
#define CTL_READERS_CONFIG_H

#include "client/ctl/problem.h"

#include <jansson.h>
#include <limits.h>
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
    char weights_file[NAME_MAX + 1]; /* where the weights are, instead of the usual names */

    /* Where the layers are transformers' Conv1D, whose weights have a row for each input. */
    bool has_conv1d, encoder_has_conv1d, decoder_has_conv1d;
};

/* A file of JSON as Python writes it. The result is the caller's, or NULL on failure. */
json_t *config_read_json(const char *folder, const char *name, struct problem *problem);

/* Whether the tensor of that name may be the weight of a Conv1D, and whether it is. */
bool config_names_conv1d(const char *name);
bool config_has_rows_of_inputs(const struct config *config, const char *name);

/* Most checkpoints need none of it, so this cannot fail. A scheme that lacks something says so. */
struct config config_read(const char *folder);

#endif
