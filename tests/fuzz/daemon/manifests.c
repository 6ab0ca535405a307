/* Lays the entries out one after another. */
#include "tests/fuzz/daemon/manifests.h"

#include "tests/fuzz/daemon/world.h"

const struct identity sample_tensor = {9, 1, {2}, AMXGEMM_U8, .encoding = ENCODING_BYTES};
const struct identity sample_weight = {33, 5, {1}, AMXGEMM_F32, .encoding = 1};

static struct manifest_entry *put(struct manifest_entry *entry, struct manifest_entry fields,
                                  char name)
{
    *entry = fields;
    entry->owner = WORLD_USER;
    entry->name_bytes = 1;
    entry->name[0] = name;
    return manifest_next(entry);
}

struct sample_manifest sample_manifest(uint64_t tensor_id, uint64_t weight_id, uint64_t named_id)
{
    struct sample_manifest sample = {0};
    struct manifest *manifest = (struct manifest *)sample.text;
    *manifest = (struct manifest){3, 2};
    memcpy(manifest->prefix, "m/", 2);
    struct manifest_entry *next = manifest_first(manifest);
    next = put(next, (struct manifest_entry){.kind = AMXGEMM_ENTRY_METADATA, .bytes = 3}, 'c');
    next = put(next,
               (struct manifest_entry){tensor_id, 0, sample_tensor, .kind = AMXGEMM_ENTRY_TENSOR,
                                       .bytes = sample_tensor.n},
               't');
    next = put(
        next,
        (struct manifest_entry){weight_id, named_id, sample_weight, .kind = AMXGEMM_ENTRY_WEIGHT},
        'w');
    sample.bytes = (char *)next - sample.text;
    return sample;
}
