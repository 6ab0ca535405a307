/* Keeps a client's segments and its count of unfinished work. */
#include "daemon/tenant/tenant.h"

#include "daemon/platform/clock.h"
#include "daemon/store/record.h"
#include "proto/cache.h"
#include "proto/dtype.h"

#include <inttypes.h>
#include <search.h>
#include <sys/mman.h>

bool tenant_init(struct tenant *tenant, struct commons *commons, uid_t uid, struct failure *failure)
{
    struct account *account = ledger_account(&commons->ledger, uid, failure);
    *tenant = (struct tenant){
        .commons = commons,
        .account = account,
        .holder = &tenant->own_holder,
        .own_holder = {.account = account, .store = &commons->store, .lifeline = -1}};
    return account && account_charge(account, RESOURCE_CONNECTIONS, 1, failure);
}

static int compare_segments(const void *left, const void *right)
{
    uint64_t a = ((const struct segment *)left)->id;
    uint64_t b = ((const struct segment *)right)->id;
    return (a > b) - (a < b);
}

static struct segment *find_segment(const struct tenant *tenant, uint64_t id)
{
    struct segment **found =
        tfind(&(struct segment){.id = id}, &tenant->segments, compare_segments);
    return found ? *found : NULL;
}

static void release_segment(void *attached)
{
    struct segment *segment = attached;
    if (segment->tenant)
        TAILQ_REMOVE(&segment->tenant->commons->caches, segment, in_caches);
    segment_release(segment);
}

void tenant_clear(struct tenant *tenant)
{
    pthread_mutex_lock(&tenant->commons->lock);
    tdestroy(tenant->segments, release_segment);
    tdestroy(tenant->aliases, free);
    tenant->segments = tenant->aliases = NULL;
    pthread_mutex_unlock(&tenant->commons->lock);
    hold_release_all(&tenant->own_holder);
    account_add(tenant->account, RESOURCE_HOLDS, -tenant->alias_count);
    account_add(tenant->account, RESOURCE_CONNECTIONS, -1);
}

bool tenant_attach(struct tenant *tenant, const struct wire_attach *attach, int descriptor,
                   struct failure *failure)
{
    if (attach->flags & ~(uint64_t)(WIRE_ATTACH_CLIENT_FREES | WIRE_ATTACH_CACHE))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "flags %#" PRIx64 " are not supported",
                    attach->flags);
    if (attach->segment == 0 || find_segment(tenant, attach->segment))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "segment number %" PRIu64 " is not free",
                    attach->segment);
    if (tenant->segment_count == TENANT_MAX_SEGMENTS)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "this connection holds its limit of %d blocks; use fewer and larger ones",
                    TENANT_MAX_SEGMENTS);

    struct segment *segment =
        segment_open(tenant->account, tenant->commons->reaper, attach, descriptor, failure);
    if (!segment)
        return false;
    pthread_mutex_lock(&tenant->commons->lock);
    bool indexed = tsearch(segment, &tenant->segments, compare_segments) != NULL;
    pthread_mutex_unlock(&tenant->commons->lock);
    if (!indexed) {
        failure_from_errno(failure, "index the segment");
        segment_release(segment);
        return false;
    }
    if (segment->flags & WIRE_ATTACH_CACHE) {
        segment->tenant = tenant;
        TAILQ_INSERT_TAIL(&tenant->commons->caches, segment, in_caches);
    }
    tenant->segment_count++;
    tenant->segment_bytes += segment->mapping.bytes;
    return true;
}

static void detach(struct tenant *tenant, struct segment *segment)
{
    pthread_mutex_lock(&tenant->commons->lock);
    tdelete(segment, &tenant->segments, compare_segments);
    pthread_mutex_unlock(&tenant->commons->lock);
    tenant->segment_count--;
    tenant->segment_bytes -= segment->mapping.bytes;
    segment->mapping.is_scrap = !(segment->flags & WIRE_ATTACH_CLIENT_FREES);
    release_segment(segment);
}

bool tenant_detach(struct tenant *tenant, uint64_t segment_id, struct failure *failure)
{
    struct segment *segment = find_segment(tenant, segment_id);
    if (!segment)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "segment %" PRIu64 " is not attached",
                    segment_id);
    detach(tenant, segment);
    return true;
}

static int compare_aliases(const void *left, const void *right)
{
    return COMPARE(((const struct wire_recalled_id *)left)->id,
                   ((const struct wire_recalled_id *)right)->id);
}

uint64_t tenant_follow_alias(const struct tenant *tenant, uint64_t id)
{
    struct wire_recalled_id **found =
        tfind(&(struct wire_recalled_id){.id = id}, &tenant->aliases, compare_aliases);
    return found ? (*found)->fresh_id : 0;
}

/* Neither gives the client anything: what an ID finds, and whom a hold counts for, is checked. */
bool tenant_recall(struct tenant *tenant, struct wire_recalled_id recalled, struct failure *failure)
{
    if (recalled.id == 0) { /* the client has named all that it has open */
        hold_release_doubted(tenant->holder);
        return true;
    }
    if (recalled.fresh_id == 0) {
        const struct record *record = anchor_find_record(&tenant->commons->store, recalled.id);
        return (record && !record->model && !(record->title.flags & AMXGEMM_TRANSIENT)) ||
               hold_take(tenant->holder, recalled.id, true, failure);
    }
    if (tenant_follow_alias(tenant, recalled.id))
        return true;
    struct wire_recalled_id *alias = failure_calloc(sizeof *alias, failure);
    if (!alias || !account_charge(tenant->account, RESOURCE_HOLDS, 1, failure)) {
        free(alias);
        return false;
    }
    *alias = recalled;
    tenant->alias_count++;
    pthread_mutex_lock(&tenant->commons->lock);
    bool is_indexed = tsearch(alias, &tenant->aliases, compare_aliases) != NULL;
    pthread_mutex_unlock(&tenant->commons->lock);
    if (!is_indexed) {
        failure_from_errno(failure, "index the ID");
        free(alias);
    }
    return is_indexed;
}

static cache_state *state_of(const struct segment *cache)
{
    return (cache_state *)cache->mapping.base;
}

/* The pages are freed here, and not by the reaper: the client may reuse their place in its memfd as
 * soon as its next request is answered. */
static int64_t evict(struct segment *cache)
{
    if (!cache_claim(state_of(cache), CACHE_EVICTED))
        return 0;
    int64_t bytes = cache->mapping.bytes;
    madvise(cache->mapping.base, bytes, MADV_REMOVE);
    detach(cache->tenant, cache);
    return bytes;
}

static struct amounts count_idle_caches(void *commons, const struct account *account)
{
    struct amounts idle = {0};
    const struct segment *cache;
    TAILQ_FOREACH (cache, &((struct commons *)commons)->caches, in_caches) {
        uint32_t state = *state_of(cache);
        if (state != CACHE_IDLE && state != CACHE_STALE)
            continue;
        idle.all[RESOURCE_BLOCKS]++;
        idle.all[RESOURCE_BLOCK_BYTES] += cache->mapping.bytes;
        if (cache->account == account) {
            idle.own[RESOURCE_BLOCKS]++;
            idle.own[RESOURCE_BLOCK_BYTES] += cache->mapping.bytes;
        }
    }
    return idle;
}

/* With NULL, of any user. */
static bool evict_oldest(struct commons *commons, const struct account *account)
{
    struct segment *cache;
    TAILQ_FOREACH (cache, &commons->caches, in_caches)
        if ((!account || cache->account == account) && evict(cache) > 0)
            return true;
    return false;
}

static bool evict_idle_cache(void *commons, const struct account *account)
{
    return evict_oldest(commons, account) || evict_oldest(commons, NULL);
}

int64_t commons_evict_stale_cache(struct commons *commons)
{
    struct segment *cache;
    TAILQ_FOREACH (cache, &commons->caches, in_caches) {
        int64_t bytes = *state_of(cache) == CACHE_STALE ? evict(cache) : 0;
        if (bytes > 0)
            return bytes;
    }
    return 0;
}

void commons_age_caches(struct commons *commons)
{
    const struct segment *cache;
    TAILQ_FOREACH (cache, &commons->caches, in_caches)
        cache_claim(state_of(cache), CACHE_STALE);
}

void commons_init(struct commons *commons, const struct limits *limits, struct reaper *reaper)
{
    pthread_mutex_init(&commons->lock, NULL);
    store_init(&commons->store, &commons->lock, &commons->ledger, reaper);
    commons->ledger.limits = *limits;
    commons->ledger.caches = (struct idle_caches){commons, count_idle_caches, evict_idle_cache};
    commons->reaper = reaper;
    TAILQ_INIT(&commons->caches);
    commons->last_upload_id = clock_now_ns(); /* so that an earlier daemon's mean nothing here */
}

void commons_clear(struct commons *commons)
{
    store_clear(&commons->store);
    ledger_clear(&commons->ledger);
}

bool tenant_enqueue(struct tenant *tenant, int64_t items, bool by_ring, struct failure *failure)
{
    struct claim claim = {tenant->account, RESOURCE_OPS, items, .is_hurried = by_ring,
                          .is_prepaid = by_ring && items <= TENANT_PREPAID_OPS &&
                                        tenant->queued_requests == 0};
    if (!claim_charge(claim, failure))
        return false;
    int64_t requests_before = atomic_fetch_add(&tenant->queued_requests, 1);
    int64_t items_before = atomic_fetch_add(&tenant->queued_items, items);
    if (requests_before < TENANT_MAX_REQUESTS && items_before + items <= TENANT_MAX_ITEMS)
        return true;
    tenant_dequeue(tenant, items);
    return FAIL(failure, AMXGEMM_ERR_BUSY,
                "the connection's queue is full, with %" PRId64 " of %d requests and %" PRId64
                " of %d ops; collect a ticket and retry",
                requests_before, TENANT_MAX_REQUESTS, items_before, TENANT_MAX_ITEMS);
}

void tenant_dequeue(struct tenant *tenant, int64_t items)
{
    tenant->queued_requests--;
    tenant->queued_items -= items;
    account_add(tenant->account, RESOURCE_OPS, -items);
}

bool tenant_resolve(const struct tenant *tenant, const struct wire_matrix *matrix,
                    struct matrix_shape shape, struct operand *operand, struct failure *failure)
{
    *operand = (struct operand){0};
    shape.ld = matrix->ld;
    struct extent extent;
    failure->is_shortage = false;
    failure->status = extent_measure(&extent, &shape, failure->message, sizeof failure->message);
    if (failure->status != AMXGEMM_OK || extent.rows == 0)
        return failure->status == AMXGEMM_OK;

    struct segment *segment = find_segment(tenant, matrix->segment);
    if (!segment)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "%s is in segment %" PRIu64 ", which is not attached", shape.names->matrix,
                    matrix->segment);
    failure->status =
        extent_check_within(&extent, shape.names->matrix, matrix->offset, segment->bytes,
                            failure->message, sizeof failure->message);
    if (failure->status != AMXGEMM_OK)
        return false;

    operand->segment = segment_hold(segment);
    operand->data = segment->mapping.base + matrix->offset;
    /* Nothing bounds a lone row's stride, and the kernels look a few strides ahead. */
    operand->stride_bytes = extent.rows == 1 ? extent.row_bytes : extent.stride_bytes;
    return true;
}

bool tenant_resolve_transfer(const struct tenant *tenant, const struct wire_matrix *matrix,
                             struct matrix_shape shape, struct operand *operand,
                             struct failure *failure)
{
    int64_t bytes = shape.rows * shape.columns * dtype_bytes(shape.dtype);
    if (bytes > WIRE_MAX_TRANSFER_BYTES)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "%s has %" PRId64 " bytes; the limit is %d",
                    shape.names->matrix, bytes, WIRE_MAX_TRANSFER_BYTES);
    return tenant_resolve(tenant, matrix, shape, operand, failure);
}
