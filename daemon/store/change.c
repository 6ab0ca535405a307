/* Works out which records a request adds and retires, and sees them through. */
#include "daemon/store/change.h"

#include "daemon/store/disk/archive.h"
#include "daemon/store/hold.h"

bool change_begin(struct change *change, struct store *store, struct failure *failure)
{
    if (store->change) {
        archive_busy(failure);
        return false;
    }
    *change = (struct change){.store = store};
    STAILQ_INIT(&change->additions);
    STAILQ_INIT(&change->removals);
    store->change = change;
    return true;
}

static void release_all(struct store *store, struct record_list *list)
{
    for (struct record *record; (record = STAILQ_FIRST(list));) {
        STAILQ_REMOVE_HEAD(list, in_change);
        record->is_in_change = false;
        record_release(store, record);
    }
}

void change_end(struct change *change)
{
    struct store *store = change->store;
    if (!store)
        return;
    const struct record *removed;
    if (change->is_staged)
        STAILQ_FOREACH (removed, &change->removals, in_change)
            catalog_unstage_removal(&store->catalog, removed->line);
    release_all(store, &change->additions);
    release_all(store, &change->removals);
    record_release(store, change->in_place);
    store->change = NULL;
    change->store = NULL;
}

/* ---- Preparing ---- */

/* The current version of its model, or the loose weight of its name; or NULL. */
static struct record *find_predecessor(const struct record *record)
{
    if (record->model)
        return record->model->current;
    const struct weight *namesake = record->parts[0].named->name->weight;
    return namesake ? record_find_loose(namesake) : NULL;
}

/* Takes over a prepared record, which is NULL if preparing it has failed. What it replaces is
 * retired in the same commit. */
static bool add(struct change *change, struct record *record, struct failure *failure)
{
    if (!record)
        return false;
    STAILQ_INSERT_TAIL(&change->additions, record, in_change);
    struct record *replaced = find_predecessor(record);
    if (replaced)
        change_remove(change, replaced);
    return catalog_reserve(&change->store->catalog, &record->line, failure);
}

void change_rely_on(struct change *change, struct record *record)
{
    if (record && title_is_lasting(record->title))
        change->in_place = record_hold(record);
}

void change_remove(struct change *change, struct record *record)
{
    if (record->is_in_change)
        return;
    record->is_in_change = true;
    record_hold(record);
    STAILQ_INSERT_TAIL(&change->removals, record, in_change);
}

static struct new_entry *copy_entries(const struct record *version, struct failure *failure)
{
    struct new_entry *entries = failure_calloc((version->count + 1) * sizeof *entries, failure);
    for (size_t i = 0; entries && i < version->count; i++)
        entries[i] = model_copy_entry(&version->parts[i]);
    return entries;
}

/* Adds a successor to a version. Unless that is open it will go, and make room for this one, so a
 * full store can still be emptied. */
static bool derive(struct change *change, const struct record *version,
                   const struct new_entry *entries, size_t count, struct failure *failure)
{
    struct store *store = change->store;
    struct new_manifest built;
    bool is_added =
        model_build_manifest(&built, store, title_space(version->title),
                             model_manifest(version)->prefix, entries, count, failure) &&
        add(change, model_prepare(store, version->title, &built, !hold_exists(version), failure),
            failure);
    free(built.manifest);
    return is_added;
}

static bool derive_with(struct change *change, const struct part *part, struct blob *blob,
                        struct failure *failure)
{
    const struct record *version = part->record;
    struct weight *pinned =
        weight_pin(change->store, blob, version->title.flags & AMXGEMM_PUBLIC, 0, failure);
    struct new_entry *entries = pinned ? copy_entries(version, failure) : NULL;
    if (entries)
        entries[part - version->parts].pinned = pinned;
    bool is_added = entries && derive(change, version, entries, version->count, failure);
    free(entries);
    weight_release(change->store, pinned);
    return is_added;
}

static bool has_other_weights(const struct part *part)
{
    const struct record *version = part->record;
    for (const struct part *other = version->parts; other < version->parts + version->count;
         other++)
        if (other != part && other->is_claiming)
            return true;
    return false;
}

static bool derive_without(struct change *change, const struct part *part, struct failure *failure)
{
    const struct record *version = part->record;
    struct new_entry *entries = copy_entries(version, failure);
    if (!entries)
        return false;
    size_t at = part - version->parts;
    memmove(entries + at, entries + at + 1, (version->count - at - 1) * sizeof *entries);
    bool is_added = derive(change, version, entries, version->count - 1, failure);
    free(entries);
    return is_added;
}

bool change_bind(struct change *change, struct title title, struct blob *blob,
                 struct failure *failure)
{
    struct store *store = change->store;
    const struct weight *namesake = weight_find_name(store, title_space(title), title.name);
    bool is_loose = true;
    if (namesake && !identity_equals(&namesake->blob->identity, &blob->identity)) {
        is_loose = record_find_loose(namesake) ||
                   (title_is_lasting(title) && !title_is_lasting(namesake->title));
        change->result = namesake->id;
        const struct part *claim;
        LIST_FOREACH (claim, &namesake->claims, in_weight)
            if (claim->record->model && !derive_with(change, claim, blob, failure))
                return false;
    }
    if (!is_loose)
        return true;
    struct record *record = record_of_weight(store, title, blob, NULL, failure);
    change->result = record ? record->id : 0;
    return add(change, record, failure);
}

bool change_unbind(struct change *change, const struct weight *weight, struct failure *failure)
{
    const struct part *claim;
    LIST_FOREACH (claim, &weight->claims, in_weight) {
        if (!has_other_weights(claim))
            change_remove(change, claim->record);
        else if (!derive_without(change, claim, failure))
            return false;
    }
    return true;
}

static bool is_taken_over(const struct part *part)
{
    const struct part *pending_claim = part->is_claiming ? part->named->name->pending_claim : NULL;
    return pending_claim && !identity_equals(&pending_claim->blob->identity, &part->blob->identity);
}

/* A model that stays is recorded again without those names, or a later daemon might give them back.
 */
static bool give_up_names(struct change *change, struct record *rival, struct failure *failure)
{
    bool keeps_names = false;
    for (size_t i = 0; !keeps_names && i < rival->count; i++)
        keeps_names = rival->parts[i].is_claiming && !rival->parts[i].named->name->pending_claim;
    if (!keeps_names) {
        change_remove(change, rival);
        return true;
    }

    struct new_entry *entries = copy_entries(rival, failure);
    for (size_t i = 0; entries && i < rival->count; i++)
        entries[i].has_flat_name &= !is_taken_over(&rival->parts[i]);
    bool is_added = entries && derive(change, rival, entries, rival->count, failure);
    free(entries);
    return is_added;
}

static bool take_over(struct change *change, const struct part *part, struct failure *failure)
{
    const struct weight *namesake = part->named ? part->named->name->weight : NULL;
    for (const struct part *claim = namesake ? LIST_FIRST(&namesake->claims) : NULL; claim;
         claim = LIST_NEXT(claim, in_weight)) {
        struct record *rival = claim->record;
        if (rival->model != part->record->model && !rival->is_in_change && is_taken_over(claim) &&
            !give_up_names(change, rival, failure))
            return false;
    }
    return true;
}

static void mark_pending_claims(const struct record *version, bool is_marked)
{
    for (const struct part *part = version->parts; part < version->parts + version->count; part++)
        if (part->named)
            part->named->name->pending_claim = is_marked ? part : NULL;
}

static bool take_over_all(struct change *change, const struct record *version,
                          struct failure *failure)
{
    bool is_prepared = true;
    mark_pending_claims(version, true);
    for (size_t i = 0; is_prepared && i < version->count; i++)
        is_prepared = take_over(change, &version->parts[i], failure);
    mark_pending_claims(version, false);
    return is_prepared;
}

static bool is_unsaved(const struct store *store, const struct record *version,
                       const struct blob *blob)
{
    return store->archive && title_is_lasting(version->title) && blob && blob_needs_saving(blob);
}

/* Another publisher's contents will do, unless they are damaged. */
static bool is_in_place(const struct store *store, const struct record *version, struct title title,
                        const struct new_manifest *built)
{
    if (!version || version->title.flags != title.flags ||
        memcmp(version->digest, built->digest, sizeof built->digest) != 0 ||
        !archive_has_record(store->archive, version) || model_find_damage(version) ||
        is_unsaved(store, version, record_blob(version)))
        return false;
    const struct manifest_entry *entry = manifest_first(built->manifest);
    for (size_t i = 0; i < version->count; i++, entry = manifest_next(entry))
        if ((entry->named_id && !version->parts[i].is_claiming) ||
            is_unsaved(store, version, version->parts[i].blob))
            return false;
    return true;
}

static void absorb(struct change *change, const struct record *version)
{
    for (const struct part *part = version->parts; part < version->parts + version->count; part++) {
        const struct weight *namesake = part->named ? part->named->name->weight : NULL;
        struct record *loose = namesake ? record_find_loose(namesake) : NULL;
        if (loose && title_is_lasting(loose->title) && title_is_lasting(version->title) &&
            identity_equals(&namesake->blob->identity, &part->blob->identity) &&
            (part->is_claiming || version->state == RECORD_PREPARED))
            change_remove(change, loose);
    }
}

bool change_publish(struct change *change, struct title title, const struct new_manifest *built,
                    bool absorbs, struct failure *failure)
{
    struct record *version = model_find_current(change->store, title_space(title), title.name);
    if (is_in_place(change->store, version, title, built)) {
        change->result = version->id;
        change_rely_on(change, version);
        if (absorbs)
            absorb(change, version);
        return true;
    }
    version = model_prepare(change->store, title, built, false, failure);
    if (!add(change, version, failure))
        return false;
    change->result = version->id;

    bool is_prepared = take_over_all(change, version, failure);
    if (absorbs)
        absorb(change, version);
    return is_prepared;
}

/* ---- Carrying out ---- */

bool change_is_compound(const struct change *change)
{
    const struct record *added = STAILQ_FIRST(&change->additions);
    const struct record *removed = STAILQ_FIRST(&change->removals);
    if ((added && STAILQ_NEXT(added, in_change)) || (removed && STAILQ_NEXT(removed, in_change)))
        return true;
    return added && removed && removed != find_predecessor(added);
}

/* This comes before the state folder's commit, which lacks the transient records. After a crash in
 * between, the next daemon finds what was staged, and commits it if the folder has the rest. */
static void stage_in_catalog(struct change *change)
{
    if (change->is_staged || !change_is_compound(change))
        return;
    change->is_staged = true;
    const struct catalog *catalog = &change->store->catalog;
    const struct record *record;
    STAILQ_FOREACH (record, &change->additions, in_change) {
        const struct label label = record_label(record);
        catalog_stage_addition(catalog, record->line, &label);
    }
    STAILQ_FOREACH (record, &change->removals, in_change)
        catalog_stage_removal(catalog, record->line);
}

static void commit_to_catalog(struct change *change)
{
    stage_in_catalog(change);
    if (change->is_staged)
        catalog_commit(&change->store->catalog);
    change->is_staged = false;
}

/* Most have been saved by now, so those that have yet to begin go before other contents. */
static bool await_blobs_of(struct change *change, const struct record *record,
                           struct failure *failure)
{
    struct archive *archive = change->store->archive;
    for (; change->saved < record->count; change->saved++) {
        struct blob *blob = record->parts[change->saved].blob;
        if (blob && !archive_await(archive, blob, true, failure))
            return false;
    }
    return archive_await(archive, record_blob(record), true, failure);
}

static bool await_blobs(struct change *change, struct failure *failure)
{
    for (struct record *record; (record = change->saving); change->saved = 0) {
        if (title_is_lasting(record->title) && !await_blobs_of(change, record, failure))
            return false;
        change->saving = STAILQ_NEXT(record, in_change);
    }
    return !change->in_place || await_blobs_of(change, change->in_place, failure);
}

static bool make_durable(struct change *change, struct failure *failure)
{
    if (change->stage == CHANGE_PREPARING) {
        change->saving = STAILQ_FIRST(&change->additions);
        change->saved = 0;
        change->stage = CHANGE_SAVING;
    }
    if (change->stage == CHANGE_SAVING) {
        if (!await_blobs(change, failure))
            return false;
        stage_in_catalog(change);
        if (!archive_commit(change->store->archive, change, failure))
            return false;
    }
    if (change->stage != CHANGE_COMMITTED)
        return archive_busy(failure);
    return change->commit_errno == 0 ||
           archive_refuse(change->store->archive, change->commit_errno, failure);
}

bool change_advance(struct change *change, struct failure *failure)
{
    struct store *store = change->store;
    if (store->archive && !make_durable(change, failure))
        return false;
    commit_to_catalog(change);
    records_switch(store, &change->additions, &change->removals);
    struct record *record;
    STAILQ_FOREACH (record, &change->additions, in_change)
        record_review(store, record);
    return true;
}
