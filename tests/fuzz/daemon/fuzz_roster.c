/* Fuzzes the roster that an earlier daemon left. An input is its bytes, but names two pipes by
 * small numbers. */
#include "daemon/server/lifeline.h"
#include "daemon/store/record.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINES = 32,

    /* Two inherited lifelines, by their slots. */
    WHOLE = 2,
    CUT = 3,

    /* The weights, by ID. */
    LASTING = 1,
    TRANSIENT,
    OTHER_TRANSIENT
};

static uv_loop_t loop;
static struct commons commons;
static uint32_t inodes[CUT + 1];
static struct stored_fd pipes[] = {{.name = "0", .is_pipe = true}, {.name = "1", .is_pipe = true}};

void fuzz_set_up(void)
{
    REQUIRE(uv_loop_init(&loop) == 0);
    for (size_t i = 0; i < COUNT(pipes); i++) {
        int ends[2];
        REQUIRE(pipe(ends) == 0);
        pipes[i].descriptor = ends[0];
        struct stat file;
        REQUIRE(fstat(ends[0], &file) == 0);
        inodes[a64l(pipes[i].name)] = (uint32_t)file.st_ino;
        if (a64l(pipes[i].name) == CUT)
            close(ends[1]);
    }
}

static void add_weight(const char *name, uint32_t flags)
{
    const struct identity identity = {1, 1, .dtype = AMXGEMM_F32, .encoding = 1};
    world_add_weight(&commons, (struct title){WORLD_USER, flags, name}, &identity);
}

/* Only a weight whose recorded lifelines are all cut may go. A pipe is the first user's to claim
 * it, and a stranger's line counts for nothing. */
static bool must_stay(const struct roster_line *lines, size_t count, amxgemm_weight_id id)
{
    bool is_recorded = false;
    const struct roster_line *first = NULL;
    for (const struct roster_line *line = lines; line < lines + count; line++) {
        bool is_cut = line->pipe == inodes[CUT];
        if (!first && is_cut && (line->id == TRANSIENT || line->id == OTHER_TRANSIENT))
            first = line;
        if (line->uid != WORLD_USER && line->uid != WORLD_ROOT)
            continue;
        if (line->id == id && !(is_cut && first && line->uid == first->uid))
            return true;
        is_recorded |= line->id == id;
    }
    return id == LASTING || !is_recorded;
}

void fuzz_run(const char *input, size_t bytes)
{
    struct roster_line lines[MAX_LINES] = {0};
    bytes = smaller((int64_t)bytes, sizeof lines);
    memcpy(lines, input, bytes);
    for (struct roster_line *line = lines; line < lines + MAX_LINES; line++)
        if (line->pipe < COUNT(inodes))
            line->pipe = inodes[line->pipe];

    world_begin(&commons);
    add_weight("lasting", 0);
    add_weight("transient", AMXGEMM_TRANSIENT);
    add_weight("other", AMXGEMM_TRANSIENT);
    int memfd = world_memfd(0, 0);
    REQUIRE(write(memfd, lines, bytes) == (ssize_t)bytes);
    roster_open(&commons.store.roster, &commons.store.keeper, memfd);

    struct failure failure;
    struct lifelines lifelines = {0};
    const struct inheritance inheritance = {.stored = pipes, .count = COUNT(pipes)};
    REQUIRE(lifelines_open(&lifelines, &loop, &commons, &inheritance, UINT32_MAX, &failure));
    uv_run(&loop, UV_RUN_NOWAIT);
    world_check_store(&commons.store);
    for (amxgemm_weight_id id = LASTING; id <= OTHER_TRANSIENT; id++)
        REQUIRE((weight_find_id(&commons.store, id) != NULL) ==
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
        {OTHER_TRANSIENT, CUT, WORLD_USER},
        {LASTING, WHOLE, WORLD_USER},
        {OTHER_TRANSIENT, 0, WORLD_OTHER_USER},
    };
    for (size_t count = 0; count <= COUNT(lines); count++)
        fuzz_seed(lines, count * sizeof lines[0]);
}
