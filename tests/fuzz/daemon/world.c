/* Sets the daemon's state up for each input, and audits it afterwards. */
#include "tests/fuzz/daemon/world.h"

#include "daemon/store/hold.h"
#include "tests/fuzz/daemon/wrap.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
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
               [RESOURCE_HOLDS] = 12},
    .user = {[RESOURCE_CONNECTIONS] = 2,
             [RESOURCE_BLOCKS] = 6,
             [RESOURCE_BLOCK_BYTES] = 192 * KIB,
             [RESOURCE_WEIGHTS] = 6,
             [RESOURCE_WEIGHT_BYTES] = 96 * KIB,
             [RESOURCE_OPS] = 80,
             [RESOURCE_HOLDS] = 8},
};

static int64_t now_ns = SECOND_NS;
static uint64_t last_id;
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

WRAP(getrandom);
ssize_t wrapped_getrandom(void *id, size_t bytes, unsigned flags)
{
    (void)flags;
    REQUIRE(bytes == sizeof last_id);
    last_id++;
    memcpy(id, &last_id, bytes);
    return (ssize_t)bytes;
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
    commons->last_upload_id = last_id = 0;
}

void world_end(struct commons *commons)
{
    REQUIRE(LIST_EMPTY(&commons->uploads));
    commons_clear(commons);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        REQUIRE(commons->ledger.used[resource] == 0);
    REQUIRE(count_descriptors() == descriptors_before);
}

void world_check_store(const struct store *store)
{
    int64_t count = 0;
    const struct weight *weight;
    TAILQ_FOREACH (weight, &store->weights, in_store) {
        struct title title = weight->title;
        REQUIRE(weight->id != 0 && weight->id == weight->content->id);
        REQUIRE(store_find_id(store, weight->id) == weight);
        REQUIRE(!title.name || store_find_name(store, title_space(title), title.name) == weight);
        REQUIRE(weight->content->account->uid == title.owner);

        bool is_lasting = title.name && !(title.flags & AMXGEMM_TRANSIENT);
        REQUIRE(LIST_EMPTY(&weight->holds) == is_lasting);
        count++;
    }
    REQUIRE(count == store->count);
}
