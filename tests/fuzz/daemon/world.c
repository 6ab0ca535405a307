/* Sets the daemon's state up for each input, and audits it afterwards. */
#include "tests/fuzz/daemon/world.h"

#include "daemon/store/model.h"
#include "tests/fuzz/daemon/wrap.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SECOND_NS INT64_C(1000000000)

enum {
    TICK_NS = 50000, /* so long that a few readings outlast the policy's lingering */
    WATCHED_DESCRIPTORS = 64
};

/* Low enough to be reached, and to keep any script quick. The ops are more than STAGES_WINDOW. */
static const struct limits limits = {
    .daemon = {[RESOURCE_CONNECTIONS] = 3,
               [RESOURCE_BLOCKS] = 8,
               [RESOURCE_BLOCK_BYTES] = 256 * KIB,
               [RESOURCE_WEIGHTS] = 8,
               [RESOURCE_WEIGHT_BYTES] = 128 * KIB,
               [RESOURCE_OPS] = 120,
               [RESOURCE_HOLDS] = 12,
               [RESOURCE_NAMES] = 24},
    .user = {[RESOURCE_CONNECTIONS] = 2,
             [RESOURCE_BLOCKS] = 6,
             [RESOURCE_BLOCK_BYTES] = 192 * KIB,
             [RESOURCE_WEIGHTS] = 6,
             [RESOURCE_WEIGHT_BYTES] = 96 * KIB,
             [RESOURCE_OPS] = 80,
             [RESOURCE_HOLDS] = 8,
             [RESOURCE_NAMES] = 16},
};

static int64_t now_ns = SECOND_NS;
static uint64_t ids[64]; /* as the daemon would have them, in the order of their first use */
static size_t id_count;
static int descriptors_before;

WRAP(clock_gettime);
int wrapped_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC)
        return real_clock_gettime(clock, time);
    now_ns += TICK_NS;
    *time = (struct timespec){now_ns / SECOND_NS, now_ns % SECOND_NS};
    return 0;
}

void world_pass_time(int64_t ns)
{
    now_ns += ns;
}

WRAP(id_from_hash);
uint64_t wrapped_id_from_hash(uid_t space, uint64_t hash)
{
    const uint64_t id = real_id_from_hash(space, hash);
    size_t at = 0;
    while (at < id_count && ids[at] != id)
        at++;
    if (at == COUNT(ids))
        return id;
    ids[at] = id;
    id_count += at == id_count;
    return at + 1;
}

struct pool *world_pool(void)
{
    static struct pool *pool;
    if (!pool)
        pool = pool_create(1, NULL);
    REQUIRE(pool);
    return pool;
}

int world_memfd(int64_t bytes, int seals)
{
    int memfd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(memfd >= 0 && ftruncate(memfd, bytes) == 0 && fcntl(memfd, F_ADD_SEALS, seals) == 0);
    return memfd;
}

static int count_descriptors(void)
{
    struct pollfd all[WATCHED_DESCRIPTORS];
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        all[i] = (struct pollfd){.fd = i};
    REQUIRE(poll(all, WATCHED_DESCRIPTORS, 0) >= 0);
    int count = 0;
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        count += !(all[i].revents & POLLNVAL);
    return count;
}

/* The keeper has no notifier, so nothing is ever sent to a service manager. */
void world_begin(struct commons *commons)
{
    descriptors_before = count_descriptors();
    memset(commons, 0, sizeof *commons);
    commons_init(commons, &limits, NULL); /* see fences.c for the reaper */
    commons->last_upload_id = id_count = 0;
}

void world_end(struct commons *commons)
{
    REQUIRE(LIST_EMPTY(&commons->uploads));
    commons_clear(commons);
    const struct store *store = &commons->store;
    REQUIRE(!store->blobs && !store->names && !store->models_by_name && !store->anchors);
    REQUIRE(store->ids.count == 0 && store->deduplicated_bytes == 0 && !store->change);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        REQUIRE(commons->ledger.used[resource] == 0);
    REQUIRE(count_descriptors() == descriptors_before);
}

void world_add_weight(struct commons *commons, struct title title, const struct identity *identity)
{
    struct failure failure;
    struct store *store = &commons->store;
    struct account *account = ledger_account(&commons->ledger, title.owner, &failure);
    struct content *content = content_create(&store->content_context, account, identity, &failure);
    struct blob *blob = content ? blob_admit(store, content, &failure) : NULL;
    struct record *record = blob ? record_of_weight(store, title, blob, NULL, &failure) : NULL;
    REQUIRE(record);
    record_install(store, record);
    record_release(store, record);
    blob_release(store, blob);
    content_release(content);
}

static void check_weight(const struct store *store, const struct weight *weight)
{
    struct title title = weight->title;
    REQUIRE(weight->id != 0 && weight_find_id(store, weight->id) == weight);
    REQUIRE(!title.name || weight_find_name(store, title_space(title), title.name) == weight);
    REQUIRE(!weight->is_pinned && !LIST_EMPTY(&weight->claims));
    int loose = 0;
    const struct part *claim;
    LIST_FOREACH (claim, &weight->claims, in_weight) {
        REQUIRE(claim->record->state == RECORD_CURRENT && claim->named == weight);
        REQUIRE(title_space(claim->record->title) == title_space(title));
        REQUIRE(identity_equals(&claim->blob->identity, &weight->blob->identity));
        loose += !claim->record->model;
    }
    REQUIRE(loose <= 1);
}

static void check_record(const struct store *store, const struct record *record)
{
    const struct model *model = record->model;
    const bool is_current = record->state == RECORD_CURRENT;
    REQUIRE(is_current || (model && record->state == RECORD_RETIRED && hold_exists(record)));
    REQUIRE(model ? (model->current == record) == is_current : record->parts[0].is_claiming);
    REQUIRE(model || hold_exists(record) != title_is_lasting(record->title));
    for (const struct part *part = record->parts; part < record->parts + record->count; part++) {
        const struct blob *blob = part->blob;
        REQUIRE(is_current || !part->is_claiming);
        REQUIRE(!part->pinned || weight_find_id(store, part->pinned->id)->blob == blob);
        REQUIRE(!blob || !blob->content ||
                (blob->content->account->uid == blob->owner &&
                 identity_equals(&blob->content->identity, &blob->identity)));
    }
}

void world_check_store(const struct store *store)
{
    int64_t weights = 0;
    const struct weight *weight;
    TAILQ_FOREACH (weight, &store->weights, in_store) {
        check_weight(store, weight);
        weights++;
    }
    int64_t models = 0;
    const struct record *record;
    TAILQ_FOREACH (record, &store->records, in_store) {
        check_record(store, record);
        models += record->model && record->state == RECORD_CURRENT;
    }
    REQUIRE(weights == store->count && models == store->model_count);
}
