/* Fuzzes the roster that an earlier daemon left. An input is its bytes. */
#include "daemon/server/absentee.h"
#include "daemon/server/server.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

enum {
    MAX_LINES = 32,
    NO_SUCH_PID = INT32_MAX,

    /* The weights, by ID. */
    LASTING = 1,
    TRANSIENT,
    OTHER_TRANSIENT
};

static struct server server;

void fuzz_set_up(void)
{
    server.config.grace_seconds = 1000;
    REQUIRE(uv_loop_init(&server.loop) == 0);
}

static void add_weight(const char *name, uint32_t flags)
{
    struct failure failure;
    struct store *store = &server.commons.store;
    struct account *account = ledger_account(&server.commons.ledger, WORLD_USER, &failure);
    struct identity identity = {1, 1, .dtype = AMXGEMM_F32,
                                .encoding = label_encoding((struct scaling){0})};
    struct content *content = content_create(&store->depot, account, &identity, &failure);
    REQUIRE(content &&
            store_publish(store, (struct title){WORLD_USER, flags, name}, content, &failure));
    content_release(content);
}

/* Only a weight whose recorded holders have all ended may go. */
static bool must_stay(const struct roster_line *lines, size_t count, amxgemm_weight_id id)
{
    bool is_recorded = false;
    for (const struct roster_line *line = lines; line < lines + count; line++) {
        if (line->weight == id && line->pid != NO_SUCH_PID)
            return true;
        is_recorded |= line->weight == id;
    }
    return id == LASTING || !is_recorded;
}

void fuzz_run(const char *input, size_t bytes)
{
    struct roster_line lines[MAX_LINES] = {0};
    bytes = smaller((int64_t)bytes, sizeof lines);
    memcpy(lines, input, bytes);
    for (struct roster_line *line = lines; line < lines + MAX_LINES; line++)
        if (line->pid > 0) /* so that no other process decides the outcome */
            line->pid = line->pid % 2 ? NO_SUCH_PID : getpid();

    world_begin(&server.commons);
    add_weight("lasting", 0);
    add_weight("transient", AMXGEMM_TRANSIENT);
    add_weight("other", AMXGEMM_TRANSIENT);
    int memfd = world_memfd(0, 0);
    REQUIRE(write(memfd, lines, bytes) == (ssize_t)bytes);
    roster_open(&server.commons.roster, &server.commons.store.keeper, memfd);

    struct failure failure;
    REQUIRE(absentees_restore(&server, &failure));
    uv_run(&server.loop, UV_RUN_NOWAIT);
    world_check_store(&server.commons.store);
    for (amxgemm_weight_id id = LASTING; id <= OTHER_TRANSIENT; id++)
        REQUIRE((store_find_id(&server.commons.store, id) != NULL) ==
                must_stay(lines, bytes / sizeof *lines, id));

    absentees_clear(&server);
    uv_run(&server.loop, UV_RUN_NOWAIT);
    REQUIRE(server.commons.store.count == 1);
    world_end(&server.commons);
}

void fuzz_write_seeds(void)
{
    const struct roster_line lines[] = {
        {TRANSIENT, 2, WORLD_USER},
        {TRANSIENT, 2, WORLD_USER},
        {0, 0, 0},
        {OTHER_TRANSIENT, 1, WORLD_ROOT},
        {LASTING, 2, WORLD_USER},
        {OTHER_TRANSIENT, ROSTER_UNKNOWN_PID, WORLD_OTHER_USER},
    };
    for (size_t count = 0; count <= COUNT(lines); count++)
        fuzz_seed(lines, count * sizeof lines[0]);
}
