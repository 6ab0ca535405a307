/* Fuzzes the check that both ends make of a manifest. What it lets through must be safe to walk. */
#include "proto/manifest.h"
#include "tests/fuzz/daemon/manifests.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

void fuzz_set_up(void)
{
}

static void walk(const struct manifest *manifest, const char *end)
{
    REQUIRE(strlen(manifest->prefix) == manifest->prefix_bytes);
    const char *previous = "";
    const struct manifest_entry *entry = manifest_first(manifest);
    for (uint32_t i = 0; i < manifest->count; i++, entry = manifest_next(entry)) {
        REQUIRE(strlen(entry->name) == entry->name_bytes && strcmp(previous, entry->name) < 0);
        REQUIRE(strlen(entry->type) < sizeof entry->type && entry->rank <= COUNT(entry->shape));
        REQUIRE(entry->id != 0 || entry->bytes <= (size_t)(end - manifest_inline(entry)));
        if (entry->named_id != 0)
            REQUIRE(strlen(manifest_flat_name(manifest->prefix, entry->name).text) ==
                    manifest->prefix_bytes + entry->name_bytes);
        previous = entry->name;
    }
    REQUIRE((const char *)entry == end);
}

void fuzz_run(const char *input, size_t bytes)
{
    char *aligned = malloc(bytes);
    REQUIRE(aligned);
    memcpy(aligned, input, bytes);
    if (!manifest_check((const struct manifest *)aligned, bytes))
        walk((const struct manifest *)aligned, aligned + bytes);
    free(aligned);
}

void fuzz_write_seeds(void)
{
    const struct sample_manifest sample = sample_manifest(1, 2, 3);
    REQUIRE(!manifest_check((const struct manifest *)sample.text, sample.bytes));
    fuzz_seed(sample.text, sample.bytes);
}
