/* The one list of variants. */
#include "tests/service/harness/variant.h"

#include "tests/service/harness/tiles.h"

/* These ask the compiler's runtime, so that a fault in the daemon's detection skips nothing. */
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f");
}

static const struct variant {
    const char *isa, *backend;
    bool (*can_run)(void);     /* NULL if every machine can */
    struct daemon_setup setup; /* whatever else it takes */
} variants[] = {
    {.isa = "portable", .backend = "native"},
    {.isa = "avx2", .backend = "native", .can_run = has_avx2},
    {.isa = "avx512", .backend = "native", .can_run = has_avx512},
    {.isa = "amx", .backend = "native", .setup.before_exec = tiles_preload},
    {.isa = "avx2", .backend = "onednn", .can_run = has_avx2},
    {.isa = "avx512", .backend = "onednn", .can_run = has_avx512},
    {.isa = "amx", .backend = "onednn", .setup.before_exec = tiles_preload},
};

static const struct variant *current;

static void the_daemon_reports_the_variant(void **state)
{
    const struct service *service = *state;
    json_t *status = daemon_status(&service->daemon);
    assert_string_equal(json_string_value(json_object_get(status, "isa")), current->isa);
    assert_string_equal(json_string_value(json_object_get(status, "backend")), current->backend);
    json_decref(status);
}

static int run_on_current(const struct CMUnitTest *tests, size_t count)
{
    struct daemon_setup setup = daemon_setup_with(current->setup, "--isa", current->isa);
    setup = daemon_setup_with(setup, "--backend", current->backend);

    struct CMUnitTest all[32] = {SERVICE_TEST(the_daemon_reports_the_variant)};
    char names[COUNT(all)][160];
    require(count < COUNT(all));
    memcpy(all + 1, tests, count * sizeof *tests);
    for (size_t i = 0; i <= count; i++) {
        snprintf(names[i], sizeof names[i], "%s %s: %s", current->backend, current->isa,
                 all[i].name);
        all[i].name = names[i];
        all[i].initial_state = &setup;
    }
    return _cmocka_run_group_tests(current->isa, all, count + 1, NULL, NULL);
}

/* With NULL, on every backend. */
static int run_on(const char *backend, const struct CMUnitTest *tests, size_t count)
{
    int failures = 0;
    for (current = variants; current < variants + COUNT(variants); current++) {
        if (backend && strcmp(backend, current->backend) != 0)
            continue;
        if (!current->can_run || current->can_run())
            failures += run_on_current(tests, count);
        else
            printf("[ NOT RUN  ] %s %s: this machine lacks it\n", current->backend, current->isa);
    }
    return failures != 0;
}

int variant_run_tests(const struct CMUnitTest *tests, size_t count)
{
    return run_on(NULL, tests, count);
}

int variant_run_native_tests(const struct CMUnitTest *tests, size_t count)
{
    return run_on("native", tests, count);
}
