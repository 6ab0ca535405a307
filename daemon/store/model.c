/* Turns entries into a manifest, and a manifest into a record. */
#include "daemon/store/model.h"

#include "daemon/platform/containers.h"
#include "daemon/store/hold.h"

#include <xxhash.h>

/* ---- Names ---- */

static int compare_models(const void *left, const void *right)
{
    const struct model *a = left;
    const struct model *b = right;
    return a->space != b->space ? COMPARE(a->space, b->space) : strcmp(a->name, b->name);
}

struct model *model_find(const struct store *store, uid_t space, const char *name)
{
    return tree_find(&store->models_by_name, &(struct model){.space = space, .name = name},
                     compare_models);
}

struct record *model_find_current(const struct store *store, uid_t space, const char *name)
{
    const struct model *model = model_find(store, space, name);
    return model ? model->current : NULL;
}

static struct model *obtain(struct store *store, uid_t space, const char *name,
                            struct failure *failure)
{
    struct model *model = model_find(store, space, name);
    if (!model) {
        size_t bytes = strlen(name) + 1;
        if (!(model = failure_calloc(sizeof *model + bytes, failure)))
            return NULL;
        model->space = space;
        model->name = memcpy(model->storage, name, bytes);
        if (!tree_add(&store->models_by_name, model, compare_models, failure))
            return NULL;
        model->serial = ++store->last_serial;
        TAILQ_INSERT_TAIL(&store->models, model, in_store);
    }
    model->references++;
    return model;
}

void model_release(struct store *store, struct model *model)
{
    if (!model || --model->references > 0)
        return;
    tdelete(model, &store->models_by_name, compare_models);
    TAILQ_REMOVE(&store->models, model, in_store);
    free(model);
}

/* ---- Manifests ---- */

static void store_hash(XXH128_hash_t hash, uint8_t bytes[WIRE_HASH_BYTES])
{
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, hash);
    memcpy(bytes, canonical.digest, WIRE_HASH_BYTES);
}

/* It leaves out what can differ between two daemons that were given the same entries. */
static void take_digest(const struct manifest *manifest, uint8_t digest[WIRE_HASH_BYTES])
{
    struct {
        XXH128_hash_t before, fields, rest;
    } chain = {.before = XXH3_128bits(manifest->prefix, manifest->prefix_bytes)};
    const struct manifest_entry *entry = manifest_first(manifest);
    for (uint32_t i = 0; i < manifest->count; i++, entry = manifest_next(entry)) {
        struct manifest_entry fields = *entry;
        fields.bytes = entry->id ? 0 : entry->bytes;
        fields.id = fields.named_id = fields.owner = 0;
        chain.fields = XXH3_128bits(&fields, sizeof fields);
        chain.rest = XXH3_128bits(entry->name, manifest_entry_bytes(entry) - sizeof fields);
        chain.before = XXH3_128bits(&chain, sizeof chain);
    }
    store_hash(chain.before, digest);
}

static void write_entry(struct manifest_entry *entry, const struct new_entry *source,
                        const struct store *store, uid_t space, const char *prefix)
{
    const struct blob *blob = source->pinned ? source->pinned->blob : NULL;
    memcpy(entry, source->entry, manifest_entry_bytes(source->entry));
    entry->id = blob ? source->pinned->id : 0;
    entry->identity = blob ? blob->identity : (struct identity){0};
    entry->owner = blob ? blob->owner : 0;
    entry->named_id = 0;
    if (!blob)
        return;
    if (identity_is_bytes(&blob->identity))
        entry->bytes = blob->identity.n;
    else if (blob->content)
        entry->bytes = blob->content->bytes;
    if (source->has_flat_name)
        entry->named_id = weight_choose_id(
            store, space, manifest_flat_name(prefix, entry->name).text, &blob->identity);
}

bool model_build_manifest(struct new_manifest *built, const struct store *store, uid_t space,
                          const char *prefix, const struct new_entry *entries, size_t count,
                          struct failure *failure)
{
    *built = (struct new_manifest){.bytes = manifest_head_bytes(strlen(prefix))};
    for (size_t i = 0; i < count; i++)
        built->bytes += manifest_entry_bytes(entries[i].entry);
    if (built->bytes > MANIFEST_MAX_BYTES)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "the model's table of entries would have %zu bytes; the limit is %d",
                    built->bytes, MANIFEST_MAX_BYTES);
    struct manifest *manifest = built->manifest = failure_calloc(built->bytes, failure);
    if (!manifest)
        return false;

    *manifest = (struct manifest){count, strlen(prefix)};
    memcpy(manifest->prefix, prefix, manifest->prefix_bytes);
    struct manifest_entry *entry = manifest_first(manifest);
    for (size_t i = 0; i < count; i++, entry = manifest_next(entry))
        write_entry(entry, &entries[i], store, space, prefix);
    take_digest(manifest, built->digest);
    return true;
}

/* ---- Versions ---- */

static bool fill_part(struct store *store, struct part *part, const struct manifest_entry *entry,
                      struct failure *failure)
{
    struct record *version = part->record;
    struct title title = version->title;
    part->entry = entry;
    version->bytes += entry->bytes;
    if (entry->id == 0)
        return true;
    if (!(part->blob = blob_obtain(store, entry->owner, &entry->identity, failure)) ||
        !(part->pinned =
              weight_pin(store, part->blob, title.flags & AMXGEMM_PUBLIC, entry->id, failure)))
        return false;
    if (entry->named_id == 0)
        return true;
    struct flat_name flat = manifest_flat_name(model_manifest(version)->prefix, entry->name);
    title.name = flat.text;
    return (part->named = weight_prepare(store, title, entry->named_id, failure)) != NULL;
}

static bool fill_version(struct store *store, struct record *version, struct blob *blob,
                         struct failure *failure)
{
    struct title *title = &version->title;
    version->text = content_hold(blob->content);
    if (!(version->model = obtain(store, title_space(*title), title->name, failure)) ||
        !(version->manifest = weight_pin(store, blob, title->flags & AMXGEMM_PUBLIC, 0, failure)))
        return false;
    title->name = version->model->name;
    take_digest(model_manifest(version), version->digest);

    const struct manifest_entry *entry = manifest_first(model_manifest(version));
    for (size_t i = 0; i < version->count; i++, entry = manifest_next(entry))
        if (!fill_part(store, &version->parts[i], entry, failure))
            return false;
    return true;
}

/* Equal entries from another publisher have other pinned IDs, and so are another version. */
static bool is_same_version(const struct record *a, const struct record *b)
{
    bool is_same = a->model == b->model && a->count == b->count &&
                   memcmp(a->digest, b->digest, sizeof a->digest) == 0;
    for (size_t i = 0; is_same && i < a->count; i++)
        is_same = a->parts[i].pinned == b->parts[i].pinned;
    return is_same;
}

static uint64_t choose_number(const struct store *store, const struct record *version,
                              const struct label *kept)
{
    const struct model *model = version->model;
    uint64_t seed = XXH3_64bits_withSeed(model->name, strlen(model->name), model->space);
    uint64_t id = kept ? kept->id
                       : id_from_hash(model->space,
                                      XXH3_64bits_withSeed(version->digest, WIRE_HASH_BYTES, seed));
    for (const struct record *other; (other = anchor_find_record(store, id));
         id = id_after(model->space, id))
        if (is_same_version(other, version))
            break;
    return id;
}

static struct record *prepare(struct store *store, struct title title, struct blob *blob,
                              const struct label *kept, bool is_forced, struct failure *failure)
{
    const struct manifest *manifest = (const struct manifest *)blob->content->packed.data;
    struct record *version = record_create(store, title, manifest->count, kept, failure);
    if (version && fill_version(store, version, blob, failure))
        return record_complete(store, version, choose_number(store, version, kept), is_forced,
                               failure);
    record_release(store, version);
    return NULL;
}

static struct blob *keep_manifest(struct store *store, uid_t owner,
                                  const struct new_manifest *built, bool is_forced,
                                  struct failure *failure)
{
    struct identity identity = {(int64_t)built->bytes, 1, .dtype = AMXGEMM_U8,
                                .encoding = ENCODING_MANIFEST};
    store_hash(XXH3_128bits(built->manifest, built->bytes), identity.hash);
    struct blob *blob = blob_find(store, owner, &identity);
    if (blob && blob_health(blob) == CONTENT_SOUND)
        return blob_use(blob);

    struct account *account = ledger_account(store->ledger, owner, failure);
    struct content *content = account
                                  ? content_of_manifest(&store->content_context, account, &identity,
                                                        built->manifest, is_forced, failure)
                                  : NULL;
    blob = content ? blob_admit(store, content, failure) : NULL;
    content_release(content);
    return blob;
}

struct record *model_prepare(struct store *store, struct title title,
                             const struct new_manifest *built, bool is_forced,
                             struct failure *failure)
{
    struct blob *blob = keep_manifest(store, title.owner, built, is_forced, failure);
    struct record *version = blob ? prepare(store, title, blob, NULL, is_forced, failure) : NULL;
    blob_release(store, blob);
    return version;
}

struct record *model_prepare_kept(struct store *store, struct title title, struct blob *manifest,
                                  const struct label *kept, struct failure *failure)
{
    return prepare(store, title, manifest, kept, true, failure);
}

const struct part *model_find_damage(const struct record *version)
{
    for (const struct part *part = version->parts; part < version->parts + version->count; part++)
        if (part->blob && blob_health(part->blob) == CONTENT_DAMAGED)
            return part;
    return NULL;
}
