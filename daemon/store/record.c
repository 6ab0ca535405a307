/* Takes records from prepared to current, and from there to retired or gone. */
#include "daemon/store/record.h"

#include "daemon/store/disk/archive.h"
#include "daemon/store/hold.h"
#include "daemon/store/model.h"

/* ---- Preparing ---- */

struct record *record_create(struct store *store, struct title title, size_t count,
                             const struct label *kept, struct failure *failure)
{
    struct account *account = ledger_account(store->ledger, title.owner, failure);
    struct record *record =
        account ? failure_calloc(sizeof *record + count * sizeof record->parts[0], failure) : NULL;
    if (!record)
        return NULL;
    *record = (struct record){
        .title = title,
        .stamp = kept ? kept->stamp : store_next_stamp(store),
        .references = 1,
        .account = account,
        .line = NO_LINE,
        .count = count,
    };
    for (size_t i = 0; i < count; i++)
        record->parts[i].record = record;
    return record;
}

struct record *record_complete(struct store *store, struct record *record, uint64_t id,
                               bool is_forced, struct failure *failure)
{
    int64_t charge = record->title.name ? (int64_t)record->count + (record->model != NULL) : 0;
    if (is_forced)
        account_add(record->account, RESOURCE_NAMES, charge);
    if (is_forced || charge == 0 ||
        account_charge(record->account, RESOURCE_NAMES, charge, failure)) {
        record->charge = charge;
        record->id = id;
        if ((record->anchor = anchor_obtain(store, id, failure)))
            return record;
    }
    record_release(store, record);
    return NULL;
}

struct record *record_of_weight(struct store *store, struct title title, struct blob *blob,
                                const struct label *kept, struct failure *failure)
{
    struct record *record = record_create(store, title, 1, kept, failure);
    if (!record)
        return NULL;
    struct part *part = &record->parts[0];
    amxgemm_weight_id wish =
        kept         ? kept->id
        : title.name ? weight_choose_id(store, title_space(title), title.name, &blob->identity)
                     : 0;
    part->blob = blob_use(blob);
    if (!(part->named = weight_prepare(store, title, wish, failure))) {
        record_release(store, record);
        return NULL;
    }
    record->title.name = part->named->title.name;
    return record_complete(store, record, part->named->id, kept != NULL, failure);
}

struct record *record_hold(struct record *record)
{
    record->references++;
    return record;
}

void record_release(struct store *store, struct record *record)
{
    if (!record || --record->references > 0)
        return;
    catalog_erase(&store->catalog, record->line);
    for (struct part *part = record->parts; part < record->parts + record->count; part++) {
        weight_release(store, part->named);
        weight_release(store, part->pinned);
        blob_release(store, part->blob);
    }
    content_release(record->text);
    weight_release(store, record->manifest);
    model_release(store, record->model);
    anchor_release(store, record->anchor);
    account_add(record->account, RESOURCE_NAMES, -record->charge);
    free(record);
}

struct label record_label(const struct record *record)
{
    const struct blob *blob = record_blob(record);
    struct label label = {
        .flags = record->title.flags,
        .id = record->id,
        .stamp = record->stamp,
        .identity = blob->identity,
        .owner = record->title.owner,
        .kind = !record->model                    ? LABEL_WEIGHT
                : record->state == RECORD_RETIRED ? LABEL_RETIRED
                                                  : LABEL_MODEL,
        .content_owner = blob->owner,
        .name_bytes = strlen(record->title.name),
    };
    memcpy(label.name, record->title.name, label.name_bytes);
    label_complete(&label);
    return label;
}

static void write_to_catalog(const struct store *store, const struct record *record)
{
    if (record->line == NO_LINE)
        return;
    struct label label = record_label(record);
    catalog_write(&store->catalog, record->line, &label);
}

/* ---- Claims, all with the store's lock held ---- */

static void give_up_claim(struct store *store, struct part *part)
{
    if (!part->is_claiming)
        return;
    part->is_claiming = false;
    LIST_REMOVE(part, in_weight);
    weight_follow_claims(store, part->named);
}

/* The rest of retiring it is left until the lock is free. */
static void displace(struct store *store, struct record *record, struct record_list *displaced)
{
    if (!record || record->state != RECORD_CURRENT)
        return;
    for (size_t i = 0; i < record->count; i++)
        give_up_claim(store, &record->parts[i]);
    if (record->model && record->model->current == record) {
        record->model->current = NULL;
        store->model_count--;
    }
    record->state = RECORD_RETIRED;
    record_hold(record);
    STAILQ_INSERT_TAIL(displaced, record, in_displaced);
}

/* A claim to other content ends. A model stays whole all the same, and only loses that name. */
static void claim(struct store *store, struct part *part, struct record_list *displaced)
{
    struct weight *weight = part->named;
    struct weight *rival = weight->name ? weight->name->weight : NULL;
    struct part *other = rival ? LIST_FIRST(&rival->claims) : NULL;
    part->is_claiming = true;
    LIST_INSERT_HEAD(&weight->claims, part, in_weight);
    weight_follow_claims(store, weight);

    for (struct part *next; other; other = next) {
        next = LIST_NEXT(other, in_weight);
        bool agrees =
            rival == weight && identity_equals(&other->blob->identity, &part->blob->identity);
        if (!other->record->model && (!agrees || !part->record->model))
            displace(store, other->record, displaced);
        else if (!agrees)
            give_up_claim(store, other);
    }
}

static void make_current(struct store *store, struct record *record, struct record_list *displaced)
{
    for (size_t i = 0; i < record->count; i++)
        if (record->parts[i].named)
            claim(store, &record->parts[i], displaced);
    record->state = RECORD_CURRENT;
    if (!record->model)
        return;
    displace(store, record->model->current, displaced);
    record->model->current = record;
    store->model_count++;
}

/* ---- Entering and leaving the store ---- */

void record_set_unsaved(struct store *store, struct record *record, bool is_unsaved)
{
    store->unsaved_records += is_unsaved - record->is_unsaved;
    record->is_unsaved = is_unsaved;
}

static void count_parts(struct store *store, const struct record *record, int64_t change)
{
    const int64_t lasting_change = title_is_lasting(record->title) ? change : 0;
    if (record->model) {
        blob_count_lasting(store, record_blob(record), lasting_change);
        archive_review_marker(store->archive, record_blob(record));
    }
    for (const struct part *part = record->parts; part < record->parts + record->count; part++) {
        struct blob *blob = part->blob;
        if (!blob)
            continue;
        blob_count_lasting(store, blob, lasting_change);
        store->deduplicated_bytes -= larger(blob->parts - 1, 0) * blob->part_bytes;
        blob->parts += change;
        blob->part_bytes = larger(blob_bytes(blob), blob->file_bytes);
        store->deduplicated_bytes += larger(blob->parts - 1, 0) * blob->part_bytes;
    }
}

/* It takes over the holds of an earlier record with its ID, and returns that, with a reference. */
static struct record *enter(struct store *store, struct record *record)
{
    record_hold(record);
    TAILQ_INSERT_TAIL(&store->records, record, in_store);
    if (record->model)
        LIST_INSERT_HEAD(&record->model->versions, record, in_model);
    count_parts(store, record, 1);

    struct record *previous = record->anchor->record;
    record->anchor->record = record;
    if (!record->model && title_is_lasting(record->title))
        hold_forget_all(record->anchor);
    return previous ? record_hold(previous) : NULL;
}

static void leave(struct store *store, struct record *record)
{
    if (record->state == RECORD_GONE)
        return;
    record->state = RECORD_GONE;
    catalog_erase(&store->catalog, record->line);
    record->line = NO_LINE;
    count_parts(store, record, -1); /* first, for its manifest's marker */
    archive_erase(store->archive, record);
    if (record->anchor->record == record) {
        record->anchor->record = NULL;
        if (!record->model)
            hold_forget_all(record->anchor);
    }
    record_set_unsaved(store, record, false);
    if (record->model)
        LIST_REMOVE(record, in_model);
    TAILQ_REMOVE(&store->records, record, in_store);
    record_release(store, record);
}

static bool is_held(const struct store *store, const struct record *record)
{
    return record->anchor->record == record && (store->is_recovering || hold_exists(record));
}

static void retire_displaced(struct store *store, struct record_list *displaced)
{
    for (struct record *record; (record = STAILQ_FIRST(displaced));) {
        STAILQ_REMOVE_HEAD(displaced, in_displaced);
        if (record->model && is_held(store, record)) {
            write_to_catalog(store, record);
            archive_retire(store->archive, record);
        } else {
            leave(store, record);
        }
        record_release(store, record);
    }
}

void records_switch(struct store *store, const struct record_list *additions,
                    const struct record_list *removals)
{
    struct record *record;
    STAILQ_FOREACH (record, additions, in_change) {
        write_to_catalog(store, record);
        struct record *previous = enter(store, record);
        if (previous && previous->state == RECORD_RETIRED)
            leave(store, previous);
        record_release(store, previous);
    }

    struct record_list displaced = STAILQ_HEAD_INITIALIZER(displaced);
    pthread_mutex_lock(store->lock);
    STAILQ_FOREACH (record, additions, in_change)
        make_current(store, record, &displaced);
    STAILQ_FOREACH (record, removals, in_change)
        displace(store, record, &displaced);
    pthread_mutex_unlock(store->lock);
    retire_displaced(store, &displaced);
}

void record_install(struct store *store, struct record *record)
{
    struct record_list one = STAILQ_HEAD_INITIALIZER(one);
    struct record_list none = STAILQ_HEAD_INITIALIZER(none);
    STAILQ_INSERT_TAIL(&one, record, in_change);
    records_switch(store, &one, &none);
}

void record_retire(struct store *store, struct record *record)
{
    struct record_list one = STAILQ_HEAD_INITIALIZER(one);
    struct record_list none = STAILQ_HEAD_INITIALIZER(none);
    STAILQ_INSERT_TAIL(&one, record, in_change);
    records_switch(store, &none, &one);
}

void record_install_retired(struct store *store, struct record *record)
{
    record->state = RECORD_RETIRED;
    struct record *previous = enter(store, record);
    if (previous)
        record_discard(store, previous);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): enter gave a reference
    record_release(store, previous);
    write_to_catalog(store, record);
}

void record_discard(struct store *store, struct record *record)
{
    struct record_list displaced = STAILQ_HEAD_INITIALIZER(displaced);
    pthread_mutex_lock(store->lock);
    displace(store, record, &displaced);
    pthread_mutex_unlock(store->lock);
    leave(store, record);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the list has a reference
    record_release(store, STAILQ_FIRST(&displaced));
}

static bool is_any_version_held(const struct store *store, const struct model *model)
{
    const struct record *version;
    LIST_FOREACH (version, &model->versions, in_model)
        if (is_held(store, version))
            return true;
    return false;
}

void record_review(struct store *store, struct record *record)
{
    if (!record || record->state == RECORD_GONE)
        return;
    struct record *current = record->model ? record->model->current : record;
    bool is_unheld =
        current && !title_is_lasting(current->title) &&
        !(record->model ? is_any_version_held(store, record->model) : is_held(store, record));
    if (record != current && !is_held(store, record))
        record_discard(store, record);
    if (is_unheld)
        record_discard(store, current);
}

struct record *record_find_loose(const struct weight *weight)
{
    const struct part *claim;
    LIST_FOREACH (claim, &weight->claims, in_weight)
        if (!claim->record->model)
            return claim->record;
    return NULL;
}
