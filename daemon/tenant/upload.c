/* Follows each registration that needs packing. */
#include "daemon/tenant/upload.h"

#include "daemon/platform/clock.h"
#include "daemon/store/disk/archive.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/offer.h"

#include <inttypes.h>
#include <stdlib.h>

/* An uploader that is silent this long, perhaps in a debugger, loses the name to whoever asks. */
#define NAME_PATIENCE_NS (3 * NS_PER_SECOND)

/* A loose weight of up to this size is not kept waiting for the disk by somebody's whole model. */
#define MOST_URGENT_BYTES (16 * MIB)

enum {
    MAX_LAPSES = 8
};

struct upload {
    LIST_ENTRY(upload) link;
    uint64_t id;
    struct tenant *tenant;
    struct offer offer;
    uint64_t draft;          /* or 0 */
    struct content *content; /* while it is being filled */
    struct blob *blob;       /* from then on */
    bool has_lapsed;         /* so it is only a record of that */
    int lapses;              /* of its tenant, when it began */
    int64_t admitted_channels;
    int64_t strips_running; /* the last counts until the weight is published */
    int64_t last_heard_ns;
    char name_storage[];
};

static const struct matrix_names names_of_strip = {"the strip", "channels", "k", "ld", "dtype"};

static void end_upload(struct upload *upload)
{
    LIST_REMOVE(upload, link);
    content_release(upload->content);
    blob_release(&upload->tenant->commons->store, upload->blob);
    free(upload);
}

static int count_lapses(const struct tenant *tenant)
{
    int count = 0;
    const struct upload *upload;
    LIST_FOREACH (upload, &tenant->commons->uploads, link)
        count += upload->tenant == tenant && upload->has_lapsed;
    return count;
}

/* Each lapse doubles our patience with a tenant, so one that is merely slow succeeds in the end. */
static bool has_stalled(const struct upload *upload, int64_t patience_ns)
{
    return upload->strips_running == 0 &&
           clock_now_ns() - upload->last_heard_ns >= patience_ns << upload->lapses;
}

static void lapse(struct upload *upload)
{
    if (count_lapses(upload->tenant) == MAX_LAPSES) {
        end_upload(upload);
        return;
    }
    content_release(upload->content);
    upload->content = NULL;
    upload->offer.title.name = NULL;
    upload->has_lapsed = true;
}

static struct upload *find_upload(const struct tenant *tenant, uint64_t id, struct failure *failure)
{
    struct upload *upload;
    LIST_FOREACH (upload, &tenant->commons->uploads, link)
        if (upload->id == id && upload->tenant == tenant && !upload->has_lapsed)
            return upload;
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "upload %" PRIu64 " is not in progress", id);
    return NULL;
}

static struct upload *find_unfilled(const struct tenant *tenant, uint64_t id,
                                    struct failure *failure)
{
    struct upload *upload = find_upload(tenant, id, failure);
    if (upload && !upload->content)
        failure_set(failure, AMXGEMM_ERR_INVALID, "upload %" PRIu64 " has all its strips", id);
    return upload && upload->content ? upload : NULL;
}

static bool claim_name(const struct commons *commons, struct title title, struct failure *failure)
{
    struct upload *rival;
    LIST_FOREACH (rival, &commons->uploads, link) {
        const struct title *claimed = &rival->offer.title;
        if (title_space(*claimed) != title_space(title) || !claimed->name ||
            strcmp(claimed->name, title.name) != 0)
            continue;
        if (!has_stalled(rival, NAME_PATIENCE_NS))
            return FAIL(failure, AMXGEMM_ERR_BUSY, "%s is being registered; ask again",
                        quote_name(title.name).text);
        lapse(rival);
        break;
    }
    return true;
}

/* With a blob, it is ready to publish. */
static struct upload *start_upload(struct tenant *tenant, const struct offer *offer, uint64_t draft,
                                   struct blob *blob, struct failure *failure)
{
    struct commons *commons = tenant->commons;
    const char *name = draft ? NULL : offer->title.name;
    size_t name_bytes = name ? strlen(name) + 1 : 0;
    if (name && !claim_name(commons, offer->title, failure))
        return NULL;
    struct upload *upload = failure_calloc(sizeof *upload + name_bytes, failure);
    if (!upload)
        return NULL;
    if (blob) {
        upload->blob = blob_use(blob);
        upload->strips_running = 1;
    } else if (!(upload->content = content_create(&commons->store.content_context, tenant->account,
                                                  &offer->identity, failure))) {
        free(upload);
        return NULL;
    }
    if (upload->content)
        upload->content->is_unnamed = !draft && !name;
    upload->id = ++commons->last_upload_id;
    upload->tenant = tenant;
    upload->lapses = count_lapses(tenant);
    upload->offer = *offer;
    upload->offer.title.name = name ? memcpy(upload->name_storage, name, name_bytes) : NULL;
    upload->draft = draft;
    upload->last_heard_ns = clock_now_ns();
    LIST_INSERT_HEAD(&commons->uploads, upload, link);
    return upload;
}

/* A content of the user's that the offer equals, or its match's; or NULL. */
static struct blob *find_equal(const struct tenant *tenant, const struct offer *offer,
                               bool is_for_draft)
{
    if (offer->match)
        return offer->match->blob;
    bool is_shared = (offer->title.name || is_for_draft) && identity_has_hash(&offer->identity);
    return is_shared ? blob_find(&tenant->commons->store, tenant->account->uid, &offer->identity)
                     : NULL;
}

bool upload_begin(struct tenant *tenant, const struct wire_register *request, const char *name,
                  struct upload_start *start, struct failure *failure)
{
    *start = (struct upload_start){0};
    struct offer offer;
    struct draft *draft = NULL;
    if ((request->draft && !(draft = draft_find(tenant, request->draft, failure))) ||
        !offer_consider(&offer, tenant, request, name, draft, failure))
        return false;

    struct blob *blob = find_equal(tenant, &offer, draft != NULL);
    enum content_health health = blob ? blob_health(blob) : CONTENT_DAMAGED;
    if (health == CONTENT_UNCHECKED) {
        start->unchecked = blob->content;
        return FAIL(failure, AMXGEMM_ERR_BUSY,
                    "the content that is kept had to be checked for damage; ask again");
    }
    if (health == CONTENT_SOUND && draft)
        return (start->reply.weight = draft_pin(tenant, draft, blob, failure)) != 0;
    if (health == CONTENT_SOUND && offer.match &&
        (!tenant->commons->store.archive || !title_is_lasting(offer.title))) {
        start->reply.weight = offer.match->id;
        return access_hold(tenant, offer.match, failure);
    }

    const struct upload *upload = start_upload(tenant, &offer, request->draft,
                                               health == CONTENT_SOUND ? blob : NULL, failure);
    if (upload)
        *(upload->blob ? &start->ready_upload : &start->reply.upload) = upload->id;
    else if (failure->is_shortage && (name || draft) && !identity_has_hash(&offer.identity) &&
             blob_has_lookalike(&tenant->commons->store, tenant->account->uid, &offer.identity))
        failure_set(
            failure, AMXGEMM_ERR_EXISTS,
            "there is room only for a content that is here already; offer it with its hash");
    return upload != NULL;
}

bool upload_set_hash(struct tenant *tenant, const struct wire_hash *request,
                     struct failure *failure)
{
    struct upload *upload = find_unfilled(tenant, request->upload, failure);
    if (!upload)
        return false;
    struct identity *identity = &upload->content->identity;
    if (upload->admitted_channels == stack_channels(&upload->content->packed))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the hash must come before the last strip");
    memcpy(identity->hash, request->content_hash, sizeof identity->hash);
    return true;
}

/* With an order after them, the channels are dense, and all of it is checked as one row. */
static bool resolve_strip(const struct tenant *tenant, const struct wire_strip *request,
                          const struct packed_weight *packed, struct operand *source,
                          struct failure *failure)
{
    const amxgemm_dtype dtype = packed->format ? packed->format->dtype : AMXGEMM_U8;
    const int64_t channel_bytes = scaling_channel_bytes(packed->scaling, dtype, packed->k);
    const int64_t order_bytes = scaling_order_bytes(packed->scaling, packed->k);
    if ((order_bytes > 0 || !packed->format) && request->source.ld != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "ld %" PRId64 " must be 0 in a strip with an order, or of plain bytes",
                    request->source.ld);

    struct matrix_shape shape = {&names_of_strip, request->channels, packed->k, 0, dtype};
    if (packed->records > 0 || number_is_in_blocks(dtype)) {
        shape.rows = order_bytes > 0 ? 1 : request->channels;
        shape.columns =
            order_bytes > 0 ? request->channels * channel_bytes + order_bytes : channel_bytes;
        shape.dtype = AMXGEMM_U8;
    }
    if (!tenant_resolve_transfer(tenant, &request->source, shape, source, failure))
        return false;
    source->stride_bytes = order_bytes > 0 ? channel_bytes : source->stride_bytes;
    return true;
}

bool upload_admit_strip(struct tenant *tenant, const struct wire_strip *request,
                        struct upload_strip *strip, struct failure *failure)
{
    struct upload *upload = find_unfilled(tenant, request->upload, failure);
    if (!upload)
        return false;
    const struct identity *identity = &upload->content->identity;
    const struct packed_weight *packed = &upload->content->packed;
    const int64_t next = upload->admitted_channels;
    if (request->first_channel != next || next == stack_channels(packed) || request->channels < 1 ||
        request->channels > identity->n - next % identity->n)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the strip has %" PRId64 " channels from %" PRId64
                    ", but the next of the weight's %" PRId64 " is %" PRId64,
                    request->channels, request->first_channel, identity->n, next);

    struct operand source;
    if (!resolve_strip(tenant, request, packed, &source, failure))
        return false;

    upload->admitted_channels += request->channels;
    upload->strips_running++;
    *strip = (struct upload_strip){
        .upload_id = upload->id,
        .content = content_hold(upload->content),
        .segment = source.segment,
        .source = {request->first_channel, request->channels, source.data, source.stride_bytes},
    };
    return true;
}

bool upload_finish_strip(struct tenant *tenant, struct upload_strip *strip, struct failure *failure)
{
    bool last = strip->source.first_channel + strip->source.channels ==
                stack_channels(&strip->content->packed);
    segment_release(strip->segment);
    content_release(strip->content);

    struct upload *upload = find_upload(tenant, strip->upload_id, failure);
    if (!upload)
        return false;
    if (failure->status != AMXGEMM_OK) {
        end_upload(upload);
        return false;
    }
    upload->strips_running -= !last;
    upload->last_heard_ns = clock_now_ns();
    return last;
}

/* If the user has had an equal content all along, this one is freed. */
static bool admit(struct store *store, struct upload *upload, struct failure *failure)
{
    struct content *content = upload->content;
    upload->blob = upload->draft || upload->offer.title.name
                       ? blob_admit(store, content, failure)
                       : blob_admit_apart(store, content, failure);
    if (!upload->blob)
        return false;
    store->packings += !identity_is_bytes(&content->identity);
    upload->offer.identity = content->identity;
    upload->content = NULL;
    content_release(content);
    return true;
}

static uint64_t publish_unnamed(struct tenant *tenant, const struct upload *upload,
                                struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    struct record *record =
        record_of_weight(store, upload->offer.title, upload->blob, NULL, failure);
    uint64_t id = record && hold_take(tenant->holder, record->id, false, failure) ? record->id : 0;
    if (id)
        record_install(store, record);
    record_release(store, record);
    return id;
}

/* Even a match makes a change, which is empty: its files may be damaged, or gone. */
static bool publish_named(struct tenant *tenant, struct upload *upload, struct change *change,
                          struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    struct offer *offer = &upload->offer;
    if (!offer_reconsider(offer, tenant, failure) ||
        (title_is_lasting(offer->title) &&
         !archive_await(store->archive, upload->blob, blob_bytes(upload->blob) <= MOST_URGENT_BYTES,
                        failure)) ||
        !change_begin(change, store, failure))
        return false;
    if (offer->match) {
        change->result = offer->match->id;
        change_rely_on(change, record_find_loose(offer->match));
        return access_hold(tenant, offer->match, failure);
    }
    return change_bind(change, offer->title, upload->blob, failure) &&
           (title_is_lasting(offer->title) || access_hold_result(tenant, change, failure));
}

bool upload_publish(struct tenant *tenant, uint64_t upload_id, struct change *change,
                    struct failure *failure)
{
    struct upload *upload = find_upload(tenant, upload_id, failure);
    if (!upload || (!upload->blob && !admit(&tenant->commons->store, upload, failure)))
        return false;
    if (upload->offer.title.name)
        return publish_named(tenant, upload, change, failure);
    if (!upload->draft)
        return (change->result = publish_unnamed(tenant, upload, failure)) != 0;
    struct draft *draft = draft_find(tenant, upload->draft, failure);
    return draft && (change->result = draft_pin(tenant, draft, upload->blob, failure)) != 0;
}

bool upload_expire(struct commons *commons)
{
    int64_t patience_ns = commons->ledger.limits.stall_seconds * NS_PER_SECOND;
    bool is_any_left = false;
    for (struct upload *upload = LIST_FIRST(&commons->uploads), *next; upload; upload = next) {
        next = LIST_NEXT(upload, link);
        if (!upload->has_lapsed && has_stalled(upload, patience_ns))
            lapse(upload);
        else
            is_any_left |= !upload->has_lapsed;
    }
    return is_any_left;
}

void upload_abandon(struct tenant *tenant, uint64_t upload_id)
{
    struct upload *upload = find_upload(tenant, upload_id, &(struct failure){0});
    if (upload)
        end_upload(upload);
}

void upload_abandon_all(struct tenant *tenant)
{
    for (struct upload *upload = LIST_FIRST(&tenant->commons->uploads), *next; upload;
         upload = next) {
        next = LIST_NEXT(upload, link);
        if (upload->tenant == tenant)
            end_upload(upload);
    }
}
