/* Every weight is one of a few versions. The first row of A picks out the element that says which,
 * so a result can be checked even when others are replacing the weight. */
#include "tests/service/harness/churn.h"

#include <sys/mman.h>

enum {
    VERSIONS = 4,
    COMMON_NAMES = 8,
    MAX_M = 4,
    K = 192,
    N = 96,
    ANY_VERSION = -1
};

static struct matrix versions[VERSIONS];

struct churner {
    struct churn *churn;
    amxgemm_client *client;
    struct random random;
    amxgemm_weight_id lasting, own;
    int own_version;
    char own_name[32];
    struct matrix a[2], c[2]; /* in ordinary memory, and in blocks */
};

static int64_t pick(struct churner *churner, int64_t count)
{
    return random_between(&churner->random, 0, count - 1);
}

/* Fails the test unless the call succeeded, or has an excuse; and returns which. */
static bool settle(const struct churner *churner, amxgemm_status status, bool may_be_missing)
{
    bool lost = status == AMXGEMM_ERR_INTERRUPTED ||
                (status == AMXGEMM_ERR_UNAVAILABLE && strstr(amxgemm_last_error(), "lost twice"));
    if (lost && churner->churn->expects_crashes)
        churner->churn->interruptions++;
    else if (status != AMXGEMM_ERR_NOT_FOUND || !may_be_missing)
        assert_ok(status);
    return status == AMXGEMM_OK;
}

static amxgemm_status run(struct churner *churner, const amxgemm_op *op)
{
    if (pick(churner, 2))
        return amxgemm_matmul(churner->client, op);
    amxgemm_ticket ticket;
    amxgemm_status status = amxgemm_submit(churner->client, op, 1, &ticket);
    return status == AMXGEMM_OK ? amxgemm_wait(churner->client, ticket, -1) : status;
}

/* With beta 1, an op that ran twice would show. */
static void multiply(struct churner *churner, amxgemm_weight_id weight, int version,
                     bool may_be_missing)
{
    int64_t m = 1 + pick(churner, MAX_M);
    struct matrix a = matrix_rows(&churner->a[pick(churner, 2)], 0, m);
    struct matrix c = matrix_rows(&churner->c[pick(churner, 2)], 0, m);
    matrix_randomise(&a, &churner->random);
    memset(a.data, 0, K);
    matrix_set(&a, 0, 0, 1);
    amxgemm_op op = op_of(weight, &a, &c);
    op.beta = (float)pick(churner, 2);
    matrix_fill(&c, op.beta ? 0 : -1);
    if (!settle(churner, run(churner, &op), may_be_missing))
        return;

    if (version == ANY_VERSION)
        version = (int)matrix_get(&c, 0, 0);
    assert_in_range(version, 0, VERSIONS - 1);
    assert_true(product_is_right(&(struct product){&a, &versions[version], &c, .alpha = 1}));
    churner->churn->results++;
}

static bool put(struct churner *churner, const char *name, int version, uint32_t flags,
                amxgemm_weight_id *id)
{
    amxgemm_weight_desc desc = desc_of(name, &versions[version], AMXGEMM_NK);
    desc.flags = flags;
    churner->churn->registrations++;
    return settle(churner, amxgemm_register(churner->client, &desc, id), false);
}

static void use_lasting(struct churner *churner)
{
    multiply(churner, churner->lasting, 0, false);
}

/* Nobody else touches this weight, so it must always be as it was last acknowledged. */
static void use_own(struct churner *churner)
{
    if (!churner->own || pick(churner, 4) == 0) {
        amxgemm_weight_id id;
        churner->own_version = (int)pick(churner, VERSIONS);
        while (!put(churner, churner->own_name, churner->own_version,
                    AMXGEMM_REPLACE | AMXGEMM_TRANSIENT, &id))
            continue;
        assert_true(!churner->own || id == churner->own);
        churner->own = id;
    }
    multiply(churner, churner->own, churner->own_version, false);
}

static void use_common(struct churner *churner)
{
    const char name[] = {(char)('a' + pick(churner, COMMON_NAMES)), '\0'};
    amxgemm_weight_info info = amxgemm_weight_info_init();
    if (pick(churner, 4) == 0
            ? !put(churner, name, (int)pick(churner, VERSIONS), AMXGEMM_REPLACE, &info.id)
            : !settle(churner, amxgemm_lookup(churner->client, name, &info), true))
        return;
    multiply(churner, info.id, ANY_VERSION, true);
    if (pick(churner, 8) == 0)
        settle(churner, amxgemm_unregister(churner->client, info.id), true);
}

static void use_unnamed(struct churner *churner)
{
    bool may_be_missing = churner->churn->expects_crashes;
    amxgemm_weight_id id;
    if (!put(churner, NULL, 1, 0, &id))
        return;
    multiply(churner, id, 1, may_be_missing);
    settle(churner, amxgemm_unregister(churner->client, id), may_be_missing);
}

static void cancel_and_free(struct churner *churner)
{
    void *block;
    if (!settle(churner, amxgemm_alloc(churner->client, 1 << 16, &block), false))
        return;
    struct matrix a = matrix_view(block, AMXGEMM_S8, 64, K, 0);
    struct matrix c = matrix_view((char *)block + (1 << 15), AMXGEMM_F32, 64, N, 0);
    amxgemm_op op = op_of(churner->lasting, &a, &c);
    amxgemm_ticket ticket;
    if (settle(churner, amxgemm_submit(churner->client, &op, 1, &ticket), false))
        assert_ok(amxgemm_cancel(churner->client, ticket));
    assert_ok(amxgemm_free(churner->client, block));
}

static struct matrix create_shared(struct churner *churner, amxgemm_dtype dtype, int64_t columns)
{
    void *block;
    while (!settle(churner, amxgemm_alloc(churner->client, MAX_M * columns * 4, &block), false))
        continue;
    return matrix_view(block, dtype, MAX_M, columns, 0);
}

static _Noreturn void churn_until_told(struct churner *churner)
{
    static void (*const acts[])(struct churner *) = {use_lasting, use_lasting, use_lasting,
                                                     use_own,     use_own,     use_common,
                                                     use_common,  use_unnamed, cancel_and_free};
    amxgemm_weight_info info = amxgemm_weight_info_init();
    while (!settle(churner, amxgemm_lookup(churner->client, "lasting", &info), false))
        continue;
    churner->lasting = info.id;
    churner->a[0] = matrix_create(AMXGEMM_S8, MAX_M, K, 0, 0);
    churner->c[0] = matrix_create(AMXGEMM_F32, MAX_M, N, 0, 0);
    churner->a[1] = create_shared(churner, AMXGEMM_S8, K);
    churner->c[1] = create_shared(churner, AMXGEMM_F32, N);
    while (!churner->churn->should_stop)
        acts[pick(churner, COUNT(acts))](churner);
    _exit(0);
}

pid_t churn_spawn(struct churn *churn, const struct service *service, uint32_t seed)
{
    pid_t child = child_fork();
    if (child != 0)
        return child;
    struct churner churner = {.churn = churn, .random = random_seeded(seed)};
    snprintf(churner.own_name, sizeof churner.own_name, "own %u", seed);
    amxgemm_transport transport = seed % 2 ? AMXGEMM_TRANSPORT_RING : AMXGEMM_TRANSPORT_SOCKET;
    churner.client = daemon_connect_by(&service->daemon, transport);
    churn_until_told(&churner);
}

struct churn *churn_create(const struct service *service, bool expects_crashes)
{
    struct random random = random_seeded(5);
    for (int version = 0; version < VERSIONS; version++) {
        versions[version] = matrix_random(&random, AMXGEMM_S8, N, K);
        matrix_set(&versions[version], 0, 0, version);
    }
    register_matrix(service->client, "lasting", &versions[0]);

    struct churn *churn =
        mmap(NULL, sizeof *churn, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(churn != MAP_FAILED);
    churn->expects_crashes = expects_crashes;
    return churn;
}

void churn_destroy(struct churn *churn, const struct service *service)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    for (char name[] = "a"; name[0] < 'a' + COMMON_NAMES; name[0]++)
        if (amxgemm_lookup(service->client, name, &info) == AMXGEMM_OK)
            assert_ok(amxgemm_unregister(service->client, info.id));
    assert_ok(amxgemm_unregister(service->client, look_up(service->client, "lasting").id));
    for (int version = 0; version < VERSIONS; version++)
        matrix_destroy(&versions[version]);
    munmap(churn, sizeof *churn);
}
