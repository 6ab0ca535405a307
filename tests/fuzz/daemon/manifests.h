/* A manifest for seeds: the inline "c", the tensor "t" and the weight "w", with the prefix "m/". */
#ifndef FUZZ_DAEMON_MANIFESTS_H
#define FUZZ_DAEMON_MANIFESTS_H

#include "proto/manifest.h"

#include <stdalign.h>

extern const struct identity sample_tensor, sample_weight; /* both WORLD_USER's */

struct sample_manifest {
    size_t bytes;
    alignas(uint64_t) char text[640];
};

struct sample_manifest sample_manifest(uint64_t tensor_id, uint64_t weight_id, uint64_t named_id);

#endif
