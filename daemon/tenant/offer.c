/* The rules of registration: what matches, what replaces, and what is refused. */
#include "daemon/tenant/offer.h"

#include "daemon/gemm/engine.h"
#include "daemon/store/disk/archive.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>

#define PRECISION_TRAITS ((uint32_t)(SCALING_WIDE_A | SCALING_NARROW_A | SCALING_ANY_A))

_Static_assert((int)WIRE_MAX_NAME_BYTES == (int)LABEL_NAME_BYTES, "a label holds any name");

static bool check_request(const struct wire_register *request, const char *name,
                          struct failure *failure)
{
    if (request->flags & ~(AMXGEMM_REPLACE | TITLE_FLAGS))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "flags %#" PRIx32 " are not supported",
                    request->flags);
    if (request->flags & AMXGEMM_REPLACE && !name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "AMXGEMM_REPLACE needs a name");
    const struct format *format = format_find(request->dtype);
    if (!format)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "weights of dtype %s are not supported; use %s", dtype_name(request->dtype),
                    format_names().text);
    if (request->n < 1 || request->k < 1)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "n %" PRId64 " and k %" PRId64 " must be at least 1", request->n, request->k);
    if (request->n > ENGINE_MAX_DIMENSION)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "n %" PRId64 " is over the limit of %" PRId64,
                    request->n, ENGINE_MAX_DIMENSION);
    if (request->k > format->max_k)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "k %" PRId64 " is over the limit of %" PRId64 " for %s", request->k,
                    format->max_k, dtype_name(request->dtype));
    if (!format_takes_k(format, request->k))
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "k %" PRId64 " is not a multiple of %" PRId64 ", the block of %s", request->k,
                    format->k_multiple, dtype_name(request->dtype));
    return true;
}

static bool check_experts(const struct wire_register *request, struct failure *failure)
{
    const int64_t most = smaller(WIRE_MAX_EXPERTS, ENGINE_MAX_DIMENSION / request->n);
    return (request->experts >= 0 && request->experts <= most) ||
           FAIL(failure, request->experts < 0 ? AMXGEMM_ERR_INVALID : AMXGEMM_ERR_LIMIT,
                "a stack with n %" PRId64 " has 1 to %" PRId64 " experts, not %" PRId64, request->n,
                most, request->experts);
}

static struct scaling with_wide_a(struct scaling scaling, bool is_wide)
{
    scaling.traits = (scaling.traits & ~PRECISION_TRAITS) | (is_wide ? SCALING_WIDE_A : 0);
    return scaling;
}

/* Settles the precision of A too. */
static bool choose_scaling(struct scaling *scaling, const struct wire_register *request,
                           struct failure *failure)
{
    const struct format *format = format_find(request->dtype);
    const uint32_t asked = request->scaling.traits & PRECISION_TRAITS;
    const struct scaling narrow = with_wide_a(request->scaling, false);
    const struct scaling wide = with_wide_a(request->scaling, true);
    const bool takes_narrow = format_takes_scaling(format, narrow, request->k);
    const bool takes_wide = format_takes_scaling(format, wide, request->k);
    if ((!takes_narrow && !takes_wide) || asked & (asked - 1))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "group_size %" PRIu32 " with traits %#" PRIx32
                    " is not supported for %s; use s8 or s4, and a multiple of %d below k",
                    request->scaling.group_size, request->scaling.traits,
                    dtype_name(request->dtype), SCALING_GROUP_UNIT);

    bool is_wide = asked == SCALING_WIDE_A || (asked != SCALING_NARROW_A && !takes_narrow);
    *scaling = is_wide ? wide : narrow;
    if (asked == SCALING_ANY_A && takes_narrow)
        *scaling = format_choose_precision(format, narrow, request->k);
    return (is_wide ? takes_wide : takes_narrow) ||
           FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                "activation_bits %d is not supported for %s; use 0", is_wide ? 16 : 8,
                dtype_name(request->dtype));
}

/* The same content may be held in more bytes than a later library would ask for. A quantised
 * offer that names no precision also takes the held one. So a kept weight goes on giving the same
 * bits. */
static void follow_held(struct identity *offered, struct scaling scaling, uint32_t asked,
                        const struct identity *held)
{
    const uint32_t held_traits = label_scaling(held).traits;
    const bool names_precision =
        asked & (SCALING_WIDE_A | SCALING_NARROW_A) || number_is_floating(offered->dtype);
    uint32_t followed = names_precision ? 0 : SCALING_WIDE_A | SCALING_SHORT_STEPS;
    if ((scaling.traits | held_traits) & SCALING_SHORT_SCALES)
        followed |= SCALING_SHORT_SCALES | SCALING_HAS_ZERO_POINTS;
    scaling.traits = (scaling.traits & ~followed) | (held_traits & followed);
    struct identity as_held = *offered;
    as_held.encoding = label_encoding(scaling);
    if (identity_has_hash(offered) && identity_equals(held, &as_held))
        *offered = as_held;
}

static bool check_same_shape(const struct identity *held, const struct identity *offered,
                             struct failure *failure)
{
    if (held->experts != offered->experts)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "a replacement must keep %d experts, but has %d",
                    held->experts, offered->experts);
    return identity_has_same_shape(held, offered) ||
           FAIL(failure, AMXGEMM_ERR_INVALID,
                "a replacement must keep n %" PRId64 ", k %" PRId64
                " and dtype %s, but has n %" PRId64 ", k %" PRId64 " and dtype %s",
                held->n, held->k, dtype_name(held->dtype), offered->n, offered->k,
                dtype_name(offered->dtype));
}

static bool is_same(const struct offer *offer, const struct weight *namesake)
{
    return identity_has_hash(&offer->identity) &&
           identity_equals(&namesake->blob->identity, &offer->identity);
}

static bool refuse_namesake(const struct offer *offer, const struct weight *namesake,
                            struct failure *failure)
{
    const struct identity *offered = &offer->identity;
    if (identity_has_hash(offered) &&
        memcmp(namesake->blob->identity.hash, offered->hash, sizeof offered->hash) == 0)
        return FAIL(
            failure, AMXGEMM_ERR_EXISTS,
            "%s already holds these values, for another precision of activations; replace it, or"
            " ask for the one that it has",
            quote_name(offer->title.name).text);
    return access_refuse_taken_name("", offer->title.name, failure);
}

/* The hash is the client's word, and can only win it a weight that it may use anyway. With other
 * content, the user's own weight will hide the public one. */
static bool consider_public_namesake(struct offer *offer, struct weight *namesake,
                                     struct failure *failure)
{
    if (is_same(offer, namesake) && blob_health(namesake->blob) != CONTENT_DAMAGED &&
        !(namesake->title.flags & ~offer->flags & AMXGEMM_TRANSIENT))
        offer->match = namesake;
    return identity_has_hash(&offer->identity) || offer->flags & AMXGEMM_REPLACE ||
           refuse_namesake(offer, namesake, failure);
}

/* The same content gets a record of its own beside a model's, so that it outlasts the model; and
 * another if it was transient, and is now wanted for good. */
static bool consider_namesake(struct offer *offer, const struct tenant *tenant,
                              struct weight *namesake, struct failure *failure)
{
    const struct record *loose = record_find_loose(namesake);
    if (loose) {
        offer->title.owner = loose->title.owner;
        offer->title.flags &= loose->title.flags;
    }
    if (is_same(offer, namesake)) {
        const struct blob *blob = namesake->blob; /* only its owner's upload can mend that */
        if (loose && loose->title.flags == offer->title.flags &&
            (blob->owner == tenant->account->uid || blob_health(blob) != CONTENT_DAMAGED) &&
            archive_has_record(tenant->commons->store.archive, loose))
            offer->match = namesake;
        return offer->match || !loose || access_check_record(tenant, loose, failure);
    }
    if (!(offer->flags & AMXGEMM_REPLACE))
        return refuse_namesake(offer, namesake, failure);
    return access_check_change(tenant, namesake, failure) &&
           check_same_shape(&namesake->blob->identity, &offer->identity, failure);
}

/* A draft's names are claimed in its own space, whatever is public. */
static struct weight *find_namesake(const struct offer *offer, const struct tenant *tenant,
                                    bool is_for_draft)
{
    if (offer->flags & AMXGEMM_PUBLIC || is_for_draft)
        return weight_find_name(&tenant->commons->store, title_space(offer->title),
                                offer->title.name);
    return access_resolve(tenant, offer->title.name);
}

static struct title title_asked_for(const struct tenant *tenant, uint32_t flags, const char *name)
{
    return (struct title){tenant->account->uid, flags & (name ? TITLE_FLAGS : AMXGEMM_PUBLIC),
                          name};
}

bool offer_reconsider(struct offer *offer, const struct tenant *tenant, struct failure *failure)
{
    offer->title = title_asked_for(tenant, offer->flags, offer->title.name);
    offer->match = NULL;
    struct weight *namesake = find_namesake(offer, tenant, false);
    if (!namesake)
        return true;
    return title_space(namesake->title) == title_space(offer->title)
               ? consider_namesake(offer, tenant, namesake, failure)
               : consider_public_namesake(offer, namesake, failure);
}

static bool consider_bytes(struct offer *offer, const struct wire_register *request,
                           const char *name, struct failure *failure)
{
    if (request->n < 1 || request->k != 1 || request->experts != 0 || name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "plain bytes are n x 1, and have no name");
    offer->identity.encoding = ENCODING_BYTES;
    return request->n <= IDENTITY_MAX_BYTES ||
           FAIL(failure, AMXGEMM_ERR_LIMIT, "%" PRId64 " bytes are over the limit of %" PRId64,
                request->n, IDENTITY_MAX_BYTES);
}

/* A draft that is sure to be refused hears of it before it uploads anything. And one that has yet
 * to hash is told to, as the content is most likely the same. */
static bool consider_for_draft(const struct offer *offer, const struct weight *namesake,
                               struct failure *failure)
{
    return !namesake || is_same(offer, namesake) ||
           (offer->flags & AMXGEMM_REPLACE && identity_has_hash(&offer->identity)) ||
           refuse_namesake(offer, namesake, failure);
}

bool offer_consider(struct offer *offer, const struct tenant *tenant,
                    const struct wire_register *request, const char *name,
                    const struct draft *draft, struct failure *failure)
{
    const uint32_t flags = draft ? draft->flags : request->flags;
    *offer = (struct offer){
        .identity = {request->n, request->k, .dtype = request->dtype, .experts = request->experts},
        .flags = flags,
        .title = title_asked_for(tenant, flags, name),
    };
    memcpy(offer->identity.hash, request->content_hash, sizeof offer->identity.hash);
    if (draft && request->dtype == AMXGEMM_U8)
        return consider_bytes(offer, request, name, failure);

    struct scaling scaling;
    if (!check_request(request, name, failure) || !check_experts(request, failure) ||
        !choose_scaling(&scaling, request, failure) ||
        (flags & AMXGEMM_PUBLIC && !access_check_publish(tenant, failure)))
        return false;
    offer->identity.encoding = label_encoding(scaling);
    const struct weight *namesake = find_namesake(offer, tenant, draft != NULL);
    if (namesake)
        follow_held(&offer->identity, scaling, request->scaling.traits, &namesake->blob->identity);
    return draft ? consider_for_draft(offer, namesake, failure)
                 : offer_reconsider(offer, tenant, failure);
}
