/* Follows each registration that needs packing. */
#include "daemon/tenant/upload.h"

#include "daemon/platform/clock.h"
#include "daemon/store/hold.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/offer.h"

#include <inttypes.h>
#include <stdlib.h>

/* An uploader that is silent this long, perhaps in a debugger, loses the name to whoever asks. */
#define NAME_PATIENCE_NS (3 * NS_PER_SECOND)

enum {
    MAX_LAPSES = 8
};

struct upload {
    LIST_ENTRY(upload) link;
    uint64_t id;
    struct tenant *tenant;
    struct title title;
    struct content *content; /* NULL once it has lapsed, and is only a record of that */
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
    free(upload);
}

static int count_lapses(const struct tenant *tenant)
{
    int count = 0;
    const struct upload *upload;
    LIST_FOREACH (upload, &tenant->commons->uploads, link)
        count += upload->tenant == tenant && !upload->content;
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
    upload->title.name = NULL;
}

static struct upload *find_upload(const struct tenant *tenant, uint64_t id, struct failure *failure)
{
    struct upload *upload;
    LIST_FOREACH (upload, &tenant->commons->uploads, link)
        if (upload->id == id && upload->tenant == tenant && upload->content)
            return upload;
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "upload %" PRIu64 " is not in progress", id);
    return NULL;
}

static bool claim_name(const struct commons *commons, struct title title, struct failure *failure)
{
    struct upload *rival;
    LIST_FOREACH (rival, &commons->uploads, link) {
        if (title_space(rival->title) != title_space(title) || !rival->title.name ||
            strcmp(rival->title.name, title.name) != 0)
            continue;
        if (!has_stalled(rival, NAME_PATIENCE_NS))
            return FAIL(failure, AMXGEMM_ERR_BUSY, "%s is being registered; ask again",
                        quote_name(title.name).text);
        lapse(rival);
        break;
    }
    return true;
}

static struct upload *start_upload(struct tenant *tenant, const struct offer *offer,
                                   struct failure *failure)
{
    struct commons *commons = tenant->commons;
    const char *name = offer->title.name;
    size_t name_bytes = name ? strlen(name) + 1 : 0;
    struct account *owner = ledger_account(&commons->ledger, offer->title.owner, failure);
    struct upload *upload = owner ? failure_calloc(sizeof *upload + name_bytes, failure) : NULL;
    if (!upload)
        return NULL;
    upload->content = content_create(&commons->store.depot, owner, &offer->identity, failure);
    if (!upload->content) {
        free(upload);
        return NULL;
    }
    upload->id = ++commons->last_upload_id;
    upload->tenant = tenant;
    upload->lapses = count_lapses(tenant);
    upload->title = offer->title;
    upload->title.name = name ? memcpy(upload->name_storage, name, name_bytes) : NULL;
    upload->last_heard_ns = clock_now_ns();
    LIST_INSERT_HEAD(&commons->uploads, upload, link);
    return upload;
}

bool upload_begin(struct tenant *tenant, const struct wire_register *request, const char *name,
                  struct wire_registered *reply, struct content **unchecked,
                  struct failure *failure)
{
    struct offer offer;
    *unchecked = NULL;
    if (!offer_consider(&offer, tenant, request, name, failure))
        return false;
    if (offer.match && offer.needs_check) {
        *unchecked = offer.match->content;
        return FAIL(failure, AMXGEMM_ERR_BUSY, "%s had to be checked for damage; ask again",
                    quote_name(name).text);
    }
    if (offer.match) {
        *reply = (struct wire_registered){.weight = offer.match->id};
        return access_hold(tenant, offer.match, failure);
    }
    if (name && !claim_name(tenant->commons, offer.title, failure))
        return false;

    const struct upload *upload = start_upload(tenant, &offer, failure);
    *reply = (struct wire_registered){.upload = upload ? upload->id : 0};
    return upload != NULL;
}

bool upload_set_hash(struct tenant *tenant, const struct wire_hash *request,
                     struct failure *failure)
{
    struct upload *upload = find_upload(tenant, request->upload, failure);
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
    const amxgemm_dtype dtype = packed->format->dtype;
    const int64_t channel_bytes = scaling_channel_bytes(packed->scaling, dtype, packed->k);
    const int64_t order_bytes = scaling_order_bytes(packed->scaling, packed->k);
    if (order_bytes > 0 && request->source.ld != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "ld %" PRId64 " must be 0 in a strip with an order", request->source.ld);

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
    struct upload *upload = find_upload(tenant, request->upload, failure);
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

amxgemm_weight_id upload_publish(struct tenant *tenant, uint64_t upload_id, struct failure *failure)
{
    struct upload *upload = find_upload(tenant, upload_id, failure);
    struct store *store = &tenant->commons->store;
    struct weight *weight =
        upload ? store_publish(store, upload->title, upload->content, failure) : NULL;
    if (!weight)
        return 0;
    end_upload(upload);
    if (hold_take(tenant->holder, weight, failure))
        return weight->id;
    if (LIST_EMPTY(&weight->holds))
        store_remove(store, weight);
    return 0;
}

bool upload_expire(struct commons *commons)
{
    int64_t patience_ns = commons->ledger.limits.stall_seconds * NS_PER_SECOND;
    bool is_any_left = false;
    for (struct upload *upload = LIST_FIRST(&commons->uploads), *next; upload; upload = next) {
        next = LIST_NEXT(upload, link);
        if (upload->content && has_stalled(upload, patience_ns))
            lapse(upload);
        else
            is_any_left |= upload->content != NULL;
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
