/* Compression saves time only in reading from memory, and costs a little otherwise. */
#include "daemon/gemm/compression.h"

#include <stdlib.h>

/* A smaller weight may well stay in the cache, whatever else is read. */
#define AUTO_LEAST_BYTES MIB

const char *compression_name(enum compression compression)
{
    static const char *const names[COMPRESSION_COUNT] = {"off", "auto", "on"};
    return names[compression];
}

/* It is measured to win with our AVX-512 and AMX kernels, and not with AVX2. */
struct compression_policy compression_policy_for(enum compression asked,
                                                 const struct toolkit *toolkit)
{
    bool can_win = toolkit->isa >= ISA_AVX512 && toolkit->backend != BACKEND_ONEDNN;
    return (struct compression_policy){
        .when = asked == COMPRESSION_AUTO && !can_win ? COMPRESSION_OFF : asked,
        .cache_bytes = toolkit->machine.cpu.l3_bytes,
    };
}

bool compression_applies(const struct compression_policy *policy,
                         const struct packed_weight *weight, int64_t held_bytes)
{
    if (policy->when == COMPRESSION_OFF || !weight->format->codec || weight->experts > 0)
        return false;
    return policy->when == COMPRESSION_ON ||
           (held_bytes > policy->cache_bytes &&
            packed_weight_bytes(weight, weight->n) >= AUTO_LEAST_BYTES);
}

bool compressor_open(struct compressor *compressor, const struct packed_weight *weight)
{
    *compressor =
        (struct compressor){.offsets = calloc(1, weight->format->codec->directory_bytes(weight))};
    return compressor->offsets != NULL;
}

void compressor_close(struct compressor *compressor)
{
    free(compressor->offsets);
    compressor->offsets = NULL;
}

bool compression_could_give(const struct packed_weight *weight, int64_t bytes)
{
    if (!weight->format->codec || weight->experts > 0)
        return false;
    int64_t directory_bytes = weight->format->codec->directory_bytes(weight);
    return bytes > directory_bytes && bytes < packed_weight_bytes(weight, weight->n) &&
           (bytes - directory_bytes) % CHUNK_BYTES == 0;
}
