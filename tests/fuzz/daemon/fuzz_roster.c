/* Fuzzes the roster that an earlier daemon left. An input is its bytes. */
#include "daemon/server/lifeline.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_LINES = 32,

    /* The slots of two inherited lifelines. */
    WHOLE = 2,
    CUT = 3,

    /* The weights, by ID. */
    LASTING = 1,
    TRANSIENT,
    OTHER_TRANSIENT
};

static uv_loop_t loop;
static struct commons commons;
static struct stored_fd pipes[] = {{.name = "0", .is_pipe = true}, {.name = "1", .is_pipe = true}};

void fuzz_set_up(void)
{
    REQUIRE(uv_loop_init(&loop) == 0);
    for (size_t i = 0; i < COUNT(pipes); i++) {
        int ends[2];
        REQUIRE(pipe(ends) == 0);
        pipes[i].descriptor = ends[0];
        if (a64l(pipes[i].name) == CUT)
            close(ends[1]);
    }
}

static void add_weight(const char *name, uint32_t flags)
{
    struct failure failure;
    struct store *store = &commons.store;
    struct account *account = ledger_account(&commons.ledger, WORLD_USER, &failure);
    struct identity identity = {1, 1, .dtype = AMXGEMM_F32,
                                .encoding = label_encoding((struct scaling){0})};
    struct content *content = content_create(&store->depot, account, &identity, &failure);
    REQUIRE(content &&
            store_publish(store, (struct title){WORLD_USER, flags, name}, content, &failure));
    content_release(content);
}

/* Only a weight whose recorded lifelines are all cut may go. */
static bool must_stay(const struct roster_line *lines, size_t count, amxgemm_weight_id id)
{
    bool is_recorded = false;
    for (const struct roster_line *line = lines; line < lines + count; line++) {
        if (line->weight == id && line->slot != CUT)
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

    world_begin(&commons);
    add_weight("lasting", 0);
    add_weight("transient", AMXGEMM_TRANSIENT);
    add_weight("other", AMXGEMM_TRANSIENT);
    int memfd = world_memfd(0, 0);
    REQUIRE(write(memfd, lines, bytes) == (ssize_t)bytes);
    roster_open(&commons.roster, &commons.store.keeper, memfd);

    struct failure failure;
    struct lifelines lifelines = {0};
    const struct inheritance inheritance = {.stored = pipes, .count = COUNT(pipes)};
    REQUIRE(lifelines_open(&lifelines, &loop, &commons, &inheritance, UINT32_MAX, &failure));
    uv_run(&loop, UV_RUN_NOWAIT);
    world_check_store(&commons.store);
    for (amxgemm_weight_id id = LASTING; id <= OTHER_TRANSIENT; id++)
        REQUIRE((store_find_id(&commons.store, id) != NULL) ==
                must_stay(lines, bytes / sizeof *lines, id));

    lifelines_close(&lifelines);
    uv_run(&loop, UV_RUN_NOWAIT);
    REQUIRE(commons.store.count == 1);
    world_end(&commons);
}

void fuzz_write_seeds(void)
{
    const struct roster_line lines[] = {
        {TRANSIENT, WHOLE, WORLD_USER},
        {TRANSIENT, WHOLE, WORLD_USER},
        {0, 0, 0},
        {OTHER_TRANSIENT, CUT, WORLD_ROOT},
        {LASTING, WHOLE, WORLD_USER},
        {OTHER_TRANSIENT, KEEPER_NO_SLOT, WORLD_OTHER_USER},
    };
    for (size_t count = 0; count <= COUNT(lines); count++)
        fuzz_seed(lines, count * sizeof lines[0]);
}
