/* Works out which records a request adds and retires, and sees them through. */
#include "daemon/store/change.h"

#include "daemon/store/archive.h"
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
    release_all(store, &change->additions);
    release_all(store, &change->removals);
    store->change = NULL;
    change->store = NULL;
}

/* ---- Preparing ---- */

/* Takes over a prepared record, which is NULL if preparing it has failed. What it replaces is
 * retired in the same commit. */
static bool add(struct change *change, struct record *record, struct failure *failure)
{
    if (!record)
        return false;
    STAILQ_INSERT_TAIL(&change->additions, record, in_change);
    const struct weight *namesake = record->model ? NULL : record->parts[0].named->name->weight;
    struct record *replaced = record->model ? record->model->current
                              : namesake    ? record_find_loose(namesake)
                                            : NULL;
    if (replaced)
        change_remove(change, replaced);
    return catalog_reserve(&change->store->catalog, &record->line, failure);
}

void change_remove(struct change *change, struct record *record)
{
    if (record->is_in_change)
        return;
    record->is_in_change = true;
    record_hold(record);
    STAILQ_INSERT_TAIL(&change->removals, record, in_change);
}

static struct ingredient *list_ingredients(const struct record *version, struct failure *failure)
{
    struct ingredient *ingredients =
        failure_calloc((version->count + 1) * sizeof *ingredients, failure);
    for (size_t i = 0; ingredients && i < version->count; i++)
        ingredients[i] = model_ingredient(&version->parts[i]);
    return ingredients;
}

/* Adds a successor to a version. Unless that is open it will go, and make room for this one, so a
 * full store can still be emptied. */
static bool derive(struct change *change, const struct record *version,
                   const struct ingredient *ingredients, size_t count, struct failure *failure)
{
    struct store *store = change->store;
    struct blueprint blueprint;
    bool is_added =
        model_write_blueprint(&blueprint, store, title_space(version->title),
                              model_manifest(version)->prefix, ingredients, count, failure) &&
        add(change,
            model_prepare(store, version->title, &blueprint, !hold_exists(version), failure),
            failure);
    free(blueprint.manifest);
    return is_added;
}

static bool derive_with(struct change *change, const struct part *part, struct blob *blob,
                        struct failure *failure)
{
    const struct record *version = part->record;
    struct weight *pinned =
        weight_pin(change->store, blob, version->title.flags & AMXGEMM_PUBLIC, 0, failure);
    struct ingredient *ingredients = pinned ? list_ingredients(version, failure) : NULL;
    if (ingredients)
        ingredients[part - version->parts].pinned = pinned;
    bool is_added = ingredients && derive(change, version, ingredients, version->count, failure);
    free(ingredients);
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
    struct ingredient *ingredients = list_ingredients(version, failure);
    if (!ingredients)
        return false;
    size_t at = part - version->parts;
    memmove(ingredients + at, ingredients + at + 1,
            (version->count - at - 1) * sizeof *ingredients);
    bool is_added = derive(change, version, ingredients, version->count - 1, failure);
    free(ingredients);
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
    const struct part *heir = part->is_claiming ? part->named->name->heir : NULL;
    return heir && !identity_equals(&heir->blob->identity, &part->blob->identity);
}

/* A model that stays is recorded again without those names, or a later daemon might give them back.
 */
static bool yield(struct change *change, struct record *rival, struct failure *failure)
{
    bool keeps_names = false;
    for (size_t i = 0; !keeps_names && i < rival->count; i++)
        keeps_names = rival->parts[i].is_claiming && !rival->parts[i].named->name->heir;
    if (!keeps_names) {
        STAILQ_FIRST(&change->additions)->drops_covered |= rival->model != NULL;
        change_remove(change, rival);
    }
    if (!keeps_names || change->store->is_recovering)
        return true;

    struct ingredient *ingredients = list_ingredients(rival, failure);
    for (size_t i = 0; ingredients && i < rival->count; i++)
        ingredients[i].has_flat_name &= !is_taken_over(&rival->parts[i]);
    bool is_added = ingredients && derive(change, rival, ingredients, rival->count, failure);
    free(ingredients);
    return is_added;
}

static bool take_over(struct change *change, const struct part *part, struct failure *failure)
{
    const struct weight *namesake = part->named ? part->named->name->weight : NULL;
    for (const struct part *claim = namesake ? LIST_FIRST(&namesake->claims) : NULL; claim;
         claim = LIST_NEXT(claim, in_weight)) {
        struct record *rival = claim->record;
        if (rival->model != part->record->model && !rival->is_in_change && is_taken_over(claim) &&
            !yield(change, rival, failure))
            return false;
    }
    return true;
}

static void mark_heirs(const struct record *version, bool is_marked)
{
    for (const struct part *part = version->parts; part < version->parts + version->count; part++)
        if (part->named)
            part->named->name->heir = is_marked ? part : NULL;
}

static bool take_over_all(struct change *change, const struct record *version,
                          struct failure *failure)
{
    bool is_prepared = true;
    mark_heirs(version, true);
    for (size_t i = 0; is_prepared && i < version->count; i++)
        is_prepared = take_over(change, &version->parts[i], failure);
    mark_heirs(version, false);
    return is_prepared;
}

void change_replay(struct store *store, struct record *addition, struct record *removal)
{
    struct change change;
    struct failure never;
    if (!change_begin(&change, store, &never))
        return;
    if (addition) {
        record_hold(addition);
        STAILQ_INSERT_TAIL(&change.additions, addition, in_change);
    }
    if (addition && addition->drops_covered)
        take_over_all(&change, addition, &never);
    if (removal)
        change_remove(&change, removal);
    records_switch(store, &change.additions, &change.removals);
    change_end(&change);
}

static bool is_unsaved(const struct store *store, const struct record *version,
                       const struct blob *blob)
{
    return store->archive && title_is_lasting(version->title) && blob && blob_needs_saving(blob);
}

/* Another publisher's contents will do, unless they are damaged. */
static bool is_in_place(const struct store *store, const struct record *version, struct title title,
                        const struct blueprint *blueprint)
{
    if (!version || version->title.flags != title.flags ||
        memcmp(version->digest, blueprint->digest, sizeof blueprint->digest) != 0 ||
        !archive_has_record(store->archive, version) || model_find_damage(version) ||
        is_unsaved(store, version, record_blob(version)))
        return false;
    const struct manifest_entry *entry = manifest_first(blueprint->manifest);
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

bool change_publish(struct change *change, struct title title, const struct blueprint *blueprint,
                    bool absorbs, struct failure *failure)
{
    struct record *version = model_find_current(change->store, title_space(title), title.name);
    if (is_in_place(change->store, version, title, blueprint)) {
        change->result = version->id;
        if (absorbs)
            absorb(change, version);
        return true;
    }
    version = model_prepare(change->store, title, blueprint, false, failure);
    if (!add(change, version, failure))
        return false;
    change->result = version->id;

    bool is_prepared = take_over_all(change, version, failure);
    if (absorbs)
        absorb(change, version);
    return is_prepared;
}

/* ---- Carrying out ---- */

/* Most have been saved by now, so those that have yet to begin go before other contents. */
static bool await_blobs(struct change *change, struct failure *failure)
{
    struct archive *archive = change->store->archive;
    for (struct record *record; (record = change->saving); change->saved = 0) {
        for (; title_is_lasting(record->title) && change->saved <= record->count; change->saved++) {
            struct blob *blob = change->saved < record->count ? record->parts[change->saved].blob
                                                              : record_blob(record);
            if (blob && !archive_await(archive, blob, true, failure))
                return false;
        }
        change->saving = STAILQ_NEXT(record, in_change);
    }
    return true;
}

static bool make_durable(struct change *change, struct failure *failure)
{
    if (change->stage == CHANGE_PREPARING) {
        change->saving = STAILQ_FIRST(&change->additions);
        change->stage = CHANGE_SAVING;
    }
    if (change->stage == CHANGE_SAVING &&
        (!await_blobs(change, failure) || !archive_commit(change->store->archive, change, failure)))
        return false;
    if (change->stage == CHANGE_COMMITTING)
        return archive_busy(failure);
    return change->commit_errno == 0 ||
           archive_refuse(change->store->archive, change->commit_errno, failure);
}

bool change_advance(struct change *change, struct failure *failure)
{
    struct store *store = change->store;
    if (store->archive && !make_durable(change, failure))
        return false;
    records_switch(store, &change->additions, &change->removals);
    struct record *record;
    STAILQ_FOREACH (record, &change->additions, in_change)
        record_review(store, record);
    return true;
}
