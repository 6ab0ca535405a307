/* How the daemon comes by AMX, and what the emulator's counters say about how it uses it. */
#include "tests/service/harness/service.h"
#include "tests/service/harness/tiles.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    THREADS = 3
};

static const struct types amx_types[] = {
    {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32},
    {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32},
    {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32},
};

struct counts {
    int64_t configurations, loads, streamed, stores, multiplies;
};

static struct daemon_setup emulated(const char *isa, const char *setting)
{
    return (struct daemon_setup){
        .flags = {"--isa", isa, "--backend", "native", "--threads", "3", "--autotune-rounds", "0"},
        .environment = {setting},
        .before_exec = tiles_emulate,
    };
}

static const struct tile_counters *start_counting(struct service *service)
{
    static char setting[sizeof(struct path) + 32];
    struct path path = scratch_path();
    snprintf(setting, sizeof setting, TILES_COUNTERS "=%s", path.text);
    service_restart(service, emulated("amx", setting));
    assert_serves(service->client); /* by now the warm-up is over */

    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    const struct tile_counters *counters =
        mmap(NULL, sizeof *counters, PROT_READ, MAP_SHARED, file, 0);
    require(counters != MAP_FAILED);
    close(file);
    return counters;
}

static struct counts counts_since(const struct tile_counters *now, struct counts then)
{
    return (struct counts){
        now->configuration_loads - then.configurations,
        now->loads - then.loads,
        now->streaming_loads - then.streamed,
        now->stores - then.stores,
        now->multiplies - then.multiplies,
    };
}

static struct counts count_job(struct service *service, const struct tile_counters *counters,
                               struct types types, struct shape shape)
{
    struct problem problem = problem_create(service->client, &service->random, types, shape);
    struct counts before = counts_since(counters, (struct counts){0});
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    struct counts counts = counts_since(counters, before);
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
    return counts;
}

/* For shapes in whole tiles. */
static int64_t multiplies_needed(struct types types, struct shape shape)
{
    return (shape.m + 15) / 16 * (shape.n / 16) * (shape.k * element_bytes(types.w) / 64);
}

static void the_32x32_recipe_is_followed(void **state)
{
    struct service *service = *state;
    const struct tile_counters *counters = start_counting(service);
    const struct shape shape = {128, 1280, 256};
    for (size_t i = 0; i < COUNT(amx_types); i++) {
        struct counts counts = count_job(service, counters, amx_types[i], shape);
        json_t *kind = daemon_plan(&service->daemon, amx_types[i].w, shape.m, shape.k, shape.n);
        int64_t super_block =
            json_integer_value(json_object_get(json_object_get(kind, "plan"), "super_block_k"));
        json_decref(kind);
        print_message(
            "%ld multiplies, %ld loads, %ld stores, %ld configurations; super-block %ld\n",
            counts.multiplies, counts.loads, counts.stores, counts.configurations, super_block);

        require(super_block >= 512);
        int64_t super_blocks = (shape.k + super_block - 1) / super_block;
        assert_int_equal(counts.multiplies, multiplies_needed(amx_types[i], shape));
        assert_true(counts.loads * 10 <= counts.multiplies * 11);
        assert_true(counts.streamed * 2 >= counts.multiplies); /* all of A */
        assert_int_equal(counts.stores, shape.m / 16 * (shape.n / 16) * super_blocks);
        assert_in_range(counts.configurations, 0, THREADS);
    }
}

static void few_rows_spend_their_tiles_on_n(void **state)
{
    struct service *service = *state;
    const struct tile_counters *counters = start_counting(service);
    const struct shape shape = {16, 256, 64};
    for (size_t i = 0; i < COUNT(amx_types); i++) {
        struct counts counts = count_job(service, counters, amx_types[i], shape);
        assert_int_equal(counts.multiplies, multiplies_needed(amx_types[i], shape));
        /* One A for four of W. With signed A, sums start from a row that cancels its offset. */
        int64_t seeds = amx_types[i].a == AMXGEMM_S8 ? shape.n / 16 : 0;
        assert_int_equal((counts.loads - seeds) * 4, counts.multiplies * 5);
    }
}

static void a_k_of_one_tile_keeps_the_weight_in_its_tiles(void **state)
{
    struct service *service = *state;
    const struct tile_counters *counters = start_counting(service);
    const struct shape shape = {256, 64, 32};
    struct counts counts = count_job(service, counters, amx_types[2], shape);
    assert_int_equal(counts.multiplies, multiplies_needed(amx_types[2], shape));
    assert_int_equal(counts.streamed, shape.m / 16);
    assert_int_equal(counts.loads - counts.streamed, 2);
}

static void small_integer_work_stays_off_the_tiles_but_bf16_never_does(void **state)
{
    struct service *service = *state;
    if (!__builtin_cpu_supports("avx512vnni"))
        skip_because("without VNNI, AMX repays even the smallest job");
    const struct tile_counters *counters = start_counting(service);
    assert_int_equal(
        count_job(service, counters, amx_types[2], (struct shape){16, 64, 16}).multiplies, 0);
    assert_int_equal(count_job(service, counters, amx_types[0], (struct shape){1, 1, 1}).multiplies,
                     2);
}

static void idle_threads_release_their_tiles(void **state)
{
    struct service *service = *state;
    if (tiles_are_real())
        skip_because("this CPU configures its tiles itself, unseen by the emulator");
    const struct tile_counters *counters = start_counting(service);
    assert_eventually(counters->configured_threads == 0);
    struct counts counts =
        count_job(service, counters, amx_types[0], (struct shape){128, 1280, 256});
    assert_in_range(counts.configurations, 1, THREADS);
    assert_eventually(counters->configured_threads == 0);
}

static void assert_reports(const struct daemon *daemon, const char *obstacle, const char *words)
{
    json_t *status = daemon_status(daemon);
    const char *reported = json_string_value(json_object_get(status, "amx_obstacle"));
    assert_string_equal(reported ? reported : "", obstacle);
    assert_int_equal(strcmp(json_string_value(json_object_get(status, "isa")), "amx") == 0,
                     !*obstacle);
    assert_contains(json_string_value(json_object_get(status, "amx")), words);
    json_decref(status);
}

static void amx_is_the_default_where_cpuid_shows_it(void **state)
{
    struct service *service = *state;
    if (!tiles_are_advertised())
        skip_because("this host cannot make CPUID fault");
    service_restart(service, (struct daemon_setup){.before_exec = tiles_preload});
    assert_reports(&service->daemon, "", "in use");
}

static void without_it_in_cpuid_only_the_flag_turns_it_on(void **state)
{
    struct service *service = *state;
    if (tiles_are_real())
        skip_because("this CPU's AMX cannot be hidden");
    service_restart(service, emulated("auto", TILES_CPUID "=off"));
    assert_reports(&service->daemon, "cpu", "this CPU has no AMX");
    service_restart(service, emulated("amx", TILES_CPUID "=off"));
    assert_reports(&service->daemon, "", "in use");

    assert_daemon_exits((struct daemon_setup){.flags = {"--isa", "amx"}}, 1, "this CPU has no AMX");
}

static const struct {
    const char *setting, *reason;
} troubles[] = {
    {TILES_PERMISSION_ERRNO "=22", "refused the tiles (EINVAL"},
    {TILES_PERMISSION_ERRNO "=1", "refused the tiles (EPERM"},
    {TILES_PERMISSION_ERRNO "=28", "refused the tiles (ENOSPC"},
    {TILES_FAULT "=wrong", "self-test gave wrong sums"},
    {TILES_FAULT "=illegal", "self-test died of SIGILL"},
};

static void when_amx_is_forced_trouble_ends_the_daemon_with_the_reason(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(troubles); i++)
        assert_daemon_exits(emulated("amx", troubles[i].setting), 1, troubles[i].reason);
}

static void otherwise_it_falls_back_and_says_why(void **state)
{
    struct service *service = *state;
    if (!tiles_are_advertised())
        skip_because("this host cannot make CPUID fault");
    for (size_t i = 0; i < COUNT(troubles); i++) {
        service_restart(service, daemon_setup_with(emulated("auto", troubles[i].setting),
                                                   "--backend", "onednn"));
        assert_contains(daemon_log(&service->daemon), troubles[i].reason);
        assert_reports(&service->daemon,
                       strstr(troubles[i].reason, "self-test") ? "self_test" : "kernel",
                       troubles[i].reason);

        struct problem problem = problem_create(service->client, &service->random, amx_types[0],
                                                (struct shape){40, 100, 70});
        assert_ok(amxgemm_matmul(service->client, &problem.op));
        assert_true(problem_is_solved(&problem));
        problem_destroy(&problem);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_32x32_recipe_is_followed),
        SERVICE_TEST(few_rows_spend_their_tiles_on_n),
        SERVICE_TEST(a_k_of_one_tile_keeps_the_weight_in_its_tiles),
        SERVICE_TEST(small_integer_work_stays_off_the_tiles_but_bf16_never_does),
        SERVICE_TEST(idle_threads_release_their_tiles),
        SERVICE_TEST(amx_is_the_default_where_cpuid_shows_it),
        SERVICE_TEST(without_it_in_cpuid_only_the_flag_turns_it_on),
        SERVICE_TEST(when_amx_is_forced_trouble_ends_the_daemon_with_the_reason),
        SERVICE_TEST(otherwise_it_falls_back_and_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
