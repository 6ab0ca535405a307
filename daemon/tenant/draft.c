/* The rules of publishing: what is merged, what replaces, and what is refused. */
#include "daemon/tenant/draft.h"

#include "daemon/platform/containers.h"
#include "daemon/store/disk/archive.h"
#include "daemon/tenant/access.h"

#include <inttypes.h>
#include <jansson.h>

#define KNOWN_FLAGS (TITLE_FLAGS | AMXGEMM_REPLACE | AMXGEMM_EXTEND)
#define BYTES_PER_ITEM KIB /* less than an op's price in the budget */

/* ---- Keeping contents ---- */

/* A draft is charged as unfinished work, for which there is room even when the store is full. */
static int64_t items_of(const char *name)
{
    return divide_up((int64_t)(sizeof(struct draft) + strlen(name)), BYTES_PER_ITEM);
}

static bool check_request(const struct tenant *tenant, const char *name, uint64_t flags,
                          struct failure *failure)
{
    if (!name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is empty");
    if (flags & ~(uint64_t)KNOWN_FLAGS)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "flags %#" PRIx64 " are not supported",
                    flags);
    return !(flags & AMXGEMM_PUBLIC) || access_check_publish(tenant, failure);
}

struct draft *draft_begin(struct tenant *tenant, const char *name, uint64_t flags,
                          struct failure *failure)
{
    if (!check_request(tenant, name, flags, failure))
        return NULL;
    size_t name_bytes = strlen(name) + 1;
    struct draft *draft = failure_calloc(sizeof *draft + name_bytes, failure);
    if (!draft || !account_charge(tenant->account, RESOURCE_OPS, items_of(name), failure)) {
        free(draft);
        return NULL;
    }
    draft->number = ++tenant->commons->last_upload_id;
    draft->flags = (uint32_t)flags;
    memcpy(draft->name, name, name_bytes);
    LIST_INSERT_HEAD(&tenant->drafts, draft, link);
    return draft;
}

struct draft *draft_find(const struct tenant *tenant, uint64_t number, struct failure *failure)
{
    struct draft *draft;
    LIST_FOREACH (draft, &tenant->drafts, link)
        if (draft->number == number)
            return draft;
    failure_set(failure, AMXGEMM_ERR_INTERRUPTED,
                "the draft was lost with its connection; begin it again");
    return NULL;
}

static struct weight *pin(struct tenant *tenant, struct draft *draft, struct blob *blob,
                          struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    struct weight **pins = array_make_room(draft->pins, draft->pin_count, &draft->pin_capacity,
                                           sizeof(struct weight *), failure);
    if (!pins)
        return NULL;
    draft->pins = pins;
    if (!account_charge(tenant->account, RESOURCE_HOLDS, 1, failure))
        return NULL;
    struct weight *pinned = weight_pin(store, blob, draft->flags & AMXGEMM_PUBLIC, 0, failure);
    if (!pinned) {
        account_add(tenant->account, RESOURCE_HOLDS, -1);
        return NULL;
    }
    if (!(draft->flags & AMXGEMM_TRANSIENT))
        archive_save(store->archive, blob);
    return draft->pins[draft->pin_count++] = pinned;
}

uint64_t draft_pin(struct tenant *tenant, struct draft *draft, struct blob *blob,
                   struct failure *failure)
{
    const struct weight *pinned = pin(tenant, draft, blob, failure);
    return pinned ? pinned->id : 0;
}

uint64_t draft_pin_weight(struct tenant *tenant, struct draft *draft, amxgemm_weight_id id,
                          struct failure *failure)
{
    const struct weight *weight = access_find_id(tenant, id, failure);
    if (!weight)
        return 0;
    if (weight->blob->owner != tenant->account->uid)
        failure_set(failure, AMXGEMM_ERR_DENIED,
                    "weight %016" PRIx64 " is user %u's, and a model has only its publisher's own",
                    id, weight->blob->owner);
    else if (!weight->blob->is_indexed)
        failure_set(failure, AMXGEMM_ERR_INVALID,
                    "weight %016" PRIx64 " is unnamed, and so is neither shared nor kept", id);
    else
        return draft_pin(tenant, draft, weight->blob, failure);
    return 0;
}

static void discard(struct tenant *tenant, struct draft *draft)
{
    for (size_t i = 0; i < draft->pin_count; i++)
        weight_release(&tenant->commons->store, draft->pins[i]);
    account_add(tenant->account, RESOURCE_HOLDS, -(int64_t)draft->pin_count);
    account_add(tenant->account, RESOURCE_OPS, -draft->manifest_items - items_of(draft->name));
    LIST_REMOVE(draft, link);
    free(draft->pins);
    free(draft->manifest);
    free(draft->entries);
    free(draft);
}

void draft_discard(struct tenant *tenant, uint64_t number)
{
    struct draft *draft = draft_find(tenant, number, &(struct failure){0});
    if (draft)
        discard(tenant, draft);
}

void draft_discard_all(struct tenant *tenant)
{
    for (struct draft *draft = LIST_FIRST(&tenant->drafts), *next; draft; draft = next) {
        next = LIST_NEXT(draft, link);
        discard(tenant, draft);
    }
}

/* ---- Taking the manifest ---- */

/* It is checked only once the client can no longer change it. */
static bool copy_manifest(struct tenant *tenant, struct draft *draft,
                          const struct wire_publish *request, struct failure *failure)
{
    static const struct matrix_names names = {"the manifest", "rows", "bytes", "ld", "dtype"};
    const int64_t bytes = request->manifest_bytes;
    if (bytes < 1 || bytes > MANIFEST_MAX_BYTES)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "the model's table of entries has %" PRId64 " bytes; the limit is %d", bytes,
                    MANIFEST_MAX_BYTES);
    int64_t items = divide_up(bytes, BYTES_PER_ITEM);
    if (!account_charge(tenant->account, RESOURCE_OPS, items, failure))
        return false;
    draft->manifest_items = items;

    struct operand source;
    if (!(draft->manifest = failure_calloc(bytes, failure)) ||
        !tenant_resolve(tenant, &request->manifest,
                        (struct matrix_shape){&names, 1, bytes, 0, AMXGEMM_U8}, &source, failure))
        return false;
    memcpy(draft->manifest, source.data, bytes);
    segment_release(source.segment);
    const char *fault = manifest_check(draft->manifest, bytes);
    return !fault || FAIL(failure, AMXGEMM_ERR_INVALID, "the manifest is malformed: %s", fault);
}

static bool check_text(const char *text, struct failure *failure)
{
    json_t *string = json_string(text);
    json_decref(string);
    return string ||
           FAIL(failure, AMXGEMM_ERR_INVALID, "the prefix or an entry's name is not UTF-8 text");
}

/* A model is made only of what its own publisher has hashed. */
static bool take_entry(struct tenant *tenant, struct draft *draft, struct new_entry *source,
                       const struct manifest_entry *entry, struct failure *failure)
{
    const bool is_weight = entry->kind == AMXGEMM_ENTRY_WEIGHT;
    *source = (struct new_entry){entry, .has_flat_name = is_weight};
    if (!check_text(entry->name, failure))
        return false;
    if (entry->id == 0)
        return true;

    const struct weight *pinned = weight_find_id(&tenant->commons->store, entry->id);
    struct blob *blob = pinned && pinned->is_pinned ? pinned->blob : NULL;
    if (!blob || blob->owner != tenant->account->uid || blob_health(blob) == CONTENT_DAMAGED)
        return FAIL(failure, AMXGEMM_ERR_INTERRUPTED,
                    "the content of %s was lost with its connection; begin the draft again",
                    quote_name(entry->name).text);
    if (identity_is_bytes(&blob->identity) ? is_weight || blob->identity.encoding != ENCODING_BYTES
                                           : !is_weight)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the content of %s is not of its kind",
                    quote_name(entry->name).text);
    return (source->pinned = pin(tenant, draft, blob, failure)) != NULL;
}

static bool take_entries(struct tenant *tenant, struct draft *draft, struct failure *failure)
{
    const struct manifest *manifest = draft->manifest;
    draft->entries = failure_calloc((manifest->count + 1) * sizeof(struct new_entry), failure);
    if (!draft->entries || !check_text(manifest->prefix, failure))
        return false;
    if (manifest->count == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the draft has no entries; add some, or drop the model");
    const struct manifest_entry *entry = manifest_first(manifest);
    for (uint32_t i = 0; i < manifest->count; i++, entry = manifest_next(entry))
        if (!take_entry(tenant, draft, &draft->entries[i], entry, failure))
            return false;
    return true;
}

struct draft *draft_complete(struct tenant *tenant, const char *name,
                             const struct wire_publish *request, struct failure *failure)
{
    struct draft *draft = draft_begin(tenant, name, request->flags, failure);
    if (!draft)
        return NULL;
    draft->opens = request->opens;
    if (copy_manifest(tenant, draft, request, failure) && take_entries(tenant, draft, failure))
        return draft;
    discard(tenant, draft);
    return NULL;
}

/* ---- Publishing ---- */

struct entry_list {
    struct new_entry *items;
    size_t count;
};

/* A weight is the same in whichever layout it was given. */
static bool agrees(const struct new_entry *offered, const struct part *held)
{
    const struct manifest_entry *a = offered->entry;
    const struct manifest_entry *b = held->entry;
    if (a->kind != b->kind || !offered->pinned != !held->blob ||
        (held->blob && !identity_equals(&offered->pinned->blob->identity, &held->blob->identity)))
        return false;
    return a->kind == AMXGEMM_ENTRY_WEIGHT ||
           (a->rank == b->rank && strcmp(a->type, b->type) == 0 &&
            memcmp(a->shape, b->shape, sizeof a->shape) == 0 &&
            (held->blob || (a->bytes == b->bytes &&
                            memcmp(manifest_inline(a), manifest_inline(b), a->bytes) == 0)));
}

static bool merge(struct entry_list *all, const struct draft *draft, const struct record *current,
                  struct failure *failure)
{
    if (strcmp(draft->manifest->prefix, model_manifest(current)->prefix) != 0)
        return FAIL(failure, AMXGEMM_ERR_EXISTS,
                    "model %s has another prefix, so it cannot be extended",
                    quote_name(draft->name).text);
    const struct new_entry *offered = draft->entries;
    const struct new_entry *offered_end = offered + draft->manifest->count;
    const struct part *held = current->parts;
    const struct part *held_end = held + current->count;
    while (offered < offered_end || held < held_end) {
        int order = offered == offered_end ? 1
                    : held == held_end     ? -1
                                           : strcmp(offered->entry->name, held->entry->name);
        struct new_entry *merged = &all->items[all->count++];
        *merged = order > 0 ? model_copy_entry(held) : *offered;
        if (order == 0 && agrees(offered, held))
            merged->entry = held->entry;
        else if (order == 0 && !(draft->flags & AMXGEMM_REPLACE))
            return access_refuse_taken_name("", held->entry->name, failure);
        offered += order <= 0;
        held += order >= 0;
    }
    return true;
}

static bool build_manifest(struct new_manifest *built, const struct store *store, uid_t space,
                           const struct draft *draft, const struct record *current,
                           struct failure *failure)
{
    const struct manifest *manifest = draft->manifest;
    if (!current || !(draft->flags & AMXGEMM_EXTEND))
        return model_build_manifest(built, store, space, manifest->prefix, draft->entries,
                                    manifest->count, failure);
    struct entry_list all = {
        .items =
            failure_calloc((manifest->count + current->count + 1) * sizeof *all.items, failure)};
    bool is_written =
        all.items && merge(&all, draft, current, failure) &&
        model_build_manifest(built, store, space, manifest->prefix, all.items, all.count, failure);
    free(all.items);
    return is_written;
}

static bool check_flat_names(const struct tenant *tenant, uid_t space, const struct draft *draft,
                             const struct manifest *manifest, struct failure *failure)
{
    const struct manifest_entry *entry = manifest_first(manifest);
    for (uint32_t i = 0; i < manifest->count; i++, entry = manifest_next(entry)) {
        if (entry->named_id == 0)
            continue;
        const struct flat_name flat = manifest_flat_name(manifest->prefix, entry->name);
        const struct weight *namesake = weight_find_name(&tenant->commons->store, space, flat.text);
        if (!namesake)
            continue;
        if (identity_equals(&namesake->blob->identity, &entry->identity)) {
            const struct record *loose = record_find_loose(namesake);
            if (loose && draft->flags & AMXGEMM_REPLACE &&
                !access_check_record(tenant, loose, failure))
                return false;
            continue;
        }
        if (!(draft->flags & AMXGEMM_REPLACE))
            return access_refuse_taken_name("", flat.text, failure);
        if (!access_check_change(tenant, namesake, failure))
            return false;
    }
    return true;
}

/* Whoever may publish may also publish what is there already. */
static bool check_succession(const struct tenant *tenant, const struct draft *draft,
                             const struct record *current, const struct new_manifest *built,
                             struct failure *failure)
{
    if (!current || memcmp(current->digest, built->digest, sizeof built->digest) == 0)
        return true;
    if (!(draft->flags & (AMXGEMM_REPLACE | AMXGEMM_EXTEND)))
        return access_refuse_taken_name("model ", draft->name, failure);
    return access_check_record(tenant, current, failure);
}

/* The long wait for the disk comes before the change begins, so that it holds up no other. */
static bool await_pins(const struct store *store, struct draft *draft, struct failure *failure)
{
    for (; draft->saved_pins < draft->pin_count; draft->saved_pins++)
        if (!archive_await(store->archive, draft->pins[draft->saved_pins]->blob, false, failure))
            return false;
    return true;
}

bool draft_publish(struct tenant *tenant, uint64_t number, struct change *change,
                   struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    struct draft *draft = draft_find(tenant, number, failure);
    if (!draft)
        return false;
    struct title title = {tenant->account->uid, draft->flags & TITLE_FLAGS, draft->name};
    const uid_t space = title_space(title);
    const struct record *current = model_find_current(store, space, draft->name);
    if (current) {
        title.owner = current->title.owner;
        title.flags &= current->title.flags;
    }
    if ((title_is_lasting(title) && !await_pins(store, draft, failure)) ||
        !change_begin(change, store, failure))
        return false;

    struct new_manifest built = {0};
    bool is_prepared =
        build_manifest(&built, store, space, draft, current, failure) &&
        check_flat_names(tenant, space, draft, built.manifest, failure) &&
        check_succession(tenant, draft, current, &built, failure) &&
        change_publish(change, title, &built, draft->flags & AMXGEMM_REPLACE, failure) &&
        (!draft->opens || access_hold_result(tenant, change, failure));
    free(built.manifest);
    return is_prepared;
}
