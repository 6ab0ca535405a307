/* Believes a manifest only after checking all that its readers rely on. */
#include "proto/manifest.h"

#include <stdio.h>

static bool is_terminated(const char *text, size_t bytes)
{
    return strnlen(text, bytes + 1) == bytes;
}

/* `room` is what is left of the manifest. */
static const char *check_entry(const struct manifest_entry *entry, size_t room, size_t prefix_bytes)
{
    if (room < sizeof *entry)
        return "an entry is cut off";
    if (entry->id == 0 && entry->bytes > MANIFEST_INLINE_BYTES)
        return "an entry has no content";
    if (room < manifest_entry_bytes(entry))
        return "an entry is cut off";
    if (entry->kind < AMXGEMM_ENTRY_WEIGHT || entry->kind > AMXGEMM_ENTRY_METADATA ||
        entry->layout > AMXGEMM_KN || entry->rank > AMXGEMM_MAX_RANK ||
        entry->type[MANIFEST_TYPE_BYTES - 1] != '\0')
        return "an entry has a value out of range";

    bool is_weight = entry->kind == AMXGEMM_ENTRY_WEIGHT;
    if (is_weight ? entry->id == 0 : entry->named_id != 0)
        return "an entry's IDs do not suit its kind";
    if (entry->name_bytes == 0 || !is_terminated(entry->name, entry->name_bytes) ||
        entry->name_bytes + (is_weight ? prefix_bytes : 0) > WIRE_MAX_NAME_BYTES)
        return "an entry's name is empty, too long or not terminated";
    return NULL;
}

const char *manifest_check(const struct manifest *manifest, size_t bytes)
{
    if (bytes < sizeof *manifest || manifest->prefix_bytes > WIRE_MAX_NAME_BYTES ||
        bytes < manifest_head_bytes(manifest->prefix_bytes) ||
        !is_terminated(manifest->prefix, manifest->prefix_bytes))
        return "its prefix is too long or not terminated";

    size_t room = bytes - manifest_head_bytes(manifest->prefix_bytes);
    const char *previous = "";
    const struct manifest_entry *entry = manifest_first(manifest);
    for (uint32_t i = 0; i < manifest->count; i++, entry = manifest_next(entry)) {
        const char *fault = check_entry(entry, room, manifest->prefix_bytes);
        if (fault)
            return fault;
        if (strcmp(previous, entry->name) >= 0)
            return "its names are out of order";
        previous = entry->name;
        room -= manifest_entry_bytes(entry);
    }
    return room > 0 ? "bytes follow its last entry" : NULL;
}

struct flat_name manifest_flat_name(const char *prefix, const char *name)
{
    struct flat_name flat;
    snprintf(flat.text, sizeof flat.text, "%s%s", prefix, name);
    return flat;
}
