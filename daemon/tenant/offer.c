/* The rules of registration: what matches, what replaces, and what is refused. */
#include "daemon/tenant/offer.h"

#include "daemon/gemm/engine.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>

#define TITLE_FLAGS ((uint32_t)(AMXGEMM_PUBLIC | AMXGEMM_TRANSIENT))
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

static bool has_hash(const struct identity *identity)
{
    static const uint8_t unknown[LABEL_HASH_BYTES];
    return memcmp(identity->hash, unknown, sizeof unknown) != 0;
}

/* The same content may be held in more bytes than a later library would ask for; and if the offer
 * names no precision, at any. So a kept weight goes on giving the same bits. */
static void follow_held(struct identity *offered, struct scaling scaling, uint32_t asked,
                        const struct content *held)
{
    const bool names_precision = asked & (SCALING_WIDE_A | SCALING_NARROW_A);
    uint32_t followed = names_precision ? 0 : SCALING_WIDE_A | SCALING_SHORT_STEPS;
    if ((scaling.traits | held->packed.scaling.traits) & SCALING_SHORT_SCALES)
        followed |= SCALING_SHORT_SCALES | SCALING_HAS_ZERO_POINTS;
    scaling.traits = (scaling.traits & ~followed) | (held->packed.scaling.traits & followed);
    struct identity as_held = *offered;
    as_held.encoding = label_encoding(scaling);
    if (has_hash(offered) && memcmp(&held->identity, &as_held, sizeof as_held) == 0)
        *offered = as_held;
}

static bool check_same_shape(const struct identity *held, const struct identity *offered,
                             struct failure *failure)
{
    if (held->experts != offered->experts)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "a replacement must keep %d experts, but has %d",
                    held->experts, offered->experts);
    return (held->dtype == offered->dtype && held->n == offered->n && held->k == offered->k) ||
           FAIL(failure, AMXGEMM_ERR_INVALID,
                "a replacement must keep n %" PRId64 ", k %" PRId64
                " and dtype %s, but has n %" PRId64 ", k %" PRId64 " and dtype %s",
                held->n, held->k, dtype_name(held->dtype), offered->n, offered->k,
                dtype_name(offered->dtype));
}

/* The hash is the client's word. It can only win the client a weight that it may use anyway.
 *
 * The same content is packed again if its copy is damaged, or is transient and now wanted for good:
 * a label cannot change. */
static bool consider_namesake(struct offer *offer, const struct tenant *tenant, uint32_t flags,
                              struct weight *namesake, struct failure *failure)
{
    const struct content *held = namesake->content;
    struct title title = namesake->title;
    title.name = offer->title.name;
    title.flags &= flags | AMXGEMM_PUBLIC;

    bool is_same = has_hash(&offer->identity) &&
                   memcmp(&held->identity, &offer->identity, sizeof held->identity) == 0;
    enum content_health health = held->health;
    if (is_same && health != CONTENT_DAMAGED && title.flags == namesake->title.flags) {
        offer->match = namesake;
        offer->needs_check = health == CONTENT_UNCHECKED;
        return true;
    }
    bool is_apart = title.flags & ~flags & AMXGEMM_PUBLIC;
    if (is_apart && (has_hash(&offer->identity) || flags & AMXGEMM_REPLACE))
        return true; /* the user's own weight will hide the public one */

    bool has_same_hash = has_hash(&offer->identity) &&
                         memcmp(held->identity.hash, offer->identity.hash, LABEL_HASH_BYTES) == 0;
    if (!is_same && has_same_hash && held->packed.format->decoder && !(flags & AMXGEMM_REPLACE))
        return FAIL(
            failure, AMXGEMM_ERR_EXISTS,
            "%s already holds these values, for another precision of activations; replace it, or"
            " leave the precision to the daemon",
            quote_name(title.name).text);
    if (!is_same && !(flags & AMXGEMM_REPLACE))
        return FAIL(failure, AMXGEMM_ERR_EXISTS,
                    "%s already holds other content; drop or replace it, or use another name",
                    quote_name(title.name).text);
    offer->title = title;
    return access_check_change(tenant, namesake, failure) &&
           check_same_shape(&held->identity, &offer->identity, failure);
}

bool offer_consider(struct offer *offer, const struct tenant *tenant,
                    const struct wire_register *request, const char *name, struct failure *failure)
{
    bool is_public = request->flags & AMXGEMM_PUBLIC;
    struct scaling scaling;
    if (!check_request(request, name, failure) || !check_experts(request, failure) ||
        !choose_scaling(&scaling, request, failure) ||
        (is_public && !access_check_publish(tenant, failure)))
        return false;

    *offer = (struct offer){
        .identity = {request->n, request->k, .dtype = request->dtype, .experts = request->experts,
                     .encoding = label_encoding(scaling)},
        .title = {tenant->account->uid, request->flags & (name ? TITLE_FLAGS : AMXGEMM_PUBLIC),
                  name},
    };
    memcpy(offer->identity.hash, request->content_hash, sizeof offer->identity.hash);
    struct weight *namesake =
        is_public ? store_find_name(&tenant->commons->store, STORE_PUBLIC_SPACE, name)
                  : access_resolve(tenant, name);
    if (namesake)
        follow_held(&offer->identity, scaling, request->scaling.traits, namesake->content);
    return !namesake || consider_namesake(offer, tenant, request->flags, namesake, failure);
}
