/* On every variant, the report of plans is true, and tuning changes no result. */
#include "tests/service/harness/tiles.h"
#include "tests/service/harness/variant.h"

#include <glob.h>

static const struct types plain_types[] = {
    {AMXGEMM_F32, AMXGEMM_F32, AMXGEMM_F32},
    {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32},
    {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32},
    {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32},
};

static const char *text_of(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    require(text);
    return text;
}

static void solve(struct service *service, struct types types, struct shape shape)
{
    struct problem problem = problem_create(service->client, &service->random, types, shape);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

/* Where oneDNN must do the work. Elsewhere it may, or else `why` must name it. */
static bool onednn_supports(const char *isa, amxgemm_dtype dtype)
{
    bool amx = strcmp(isa, "amx") == 0;
    if (!__builtin_cpu_supports("avx512bw") || (!amx && strcmp(isa, "avx512") != 0))
        return false;
    if (dtype == AMXGEMM_F32 || amx)
        return dtype == AMXGEMM_F32 || tiles_are_advertised();
    return dtype == AMXGEMM_S8 ? __builtin_cpu_supports("avx512vnni")
                               : __builtin_cpu_supports("avx512bf16");
}

static void the_backend_does_the_work_or_the_report_says_why_not(void **state)
{
    struct service *service = *state;
    json_t *status = daemon_status(&service->daemon);
    bool onednn = strcmp(text_of(status, "backend"), "onednn") == 0;
    const struct shape shapes[] = {{1, 1100, 70}, {9, 33, 17}, {70, 2200, 100}};
    for (size_t i = 0; i < COUNT(plain_types) * COUNT(shapes); i++) {
        struct types types = plain_types[i / COUNT(shapes)];
        struct shape shape = shapes[i % COUNT(shapes)];
        solve(service, types, shape);

        json_t *kind = daemon_plan(&service->daemon, types.w, shape.m, shape.k, shape.n);
        if (onednn && onednn_supports(text_of(status, "isa"), types.w))
            assert_contains(text_of(kind, "kernel"), "onednn");
        else if (!onednn)
            assert_string_equal(text_of(kind, "backend"), "native");
        else if (strcmp(text_of(kind, "backend"), "native") == 0)
            assert_contains(text_of(kind, "why"), "oneDNN");
        json_decref(kind);
    }
    json_decref(status);
}

static void no_thread_starts_outside_the_pool(void **state)
{
    struct service *service = *state;
    struct daemon_setup setup = service->setup;
    setup.environment[0] = "OMP_NUM_THREADS=8";
    service_restart(service, setup);
    for (size_t i = 0; i < COUNT(plain_types); i++)
        solve(service, plain_types[i], (struct shape){64, 1024, 256});

    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*", service->daemon.pid);
    glob_t threads;
    require(glob(pattern, 0, NULL, &threads) == 0);
    assert_in_range(threads.gl_pathc, 3, 4); /* the loop, the reaper and two workers */
    globfree(&threads);
}

static int64_t rounds_timed(const json_t *kind)
{
    int64_t rounds = 0;
    size_t index;
    const json_t *candidate;
    json_array_foreach (json_object_get(kind, "candidates"), index, candidate)
        rounds += json_integer_value(json_object_get(candidate, "rounds"));
    return rounds;
}

static void tuning_times_other_plans_and_changes_no_bit(void **state)
{
    struct service *service = *state;
    const struct shape shape = {36, 1100, 200};
    struct problem problem =
        problem_create(service->client, &service->random, plain_types[1], shape);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    struct matrix first = matrix_clone(&problem.c);

    for (int64_t rounds = 0, jobs = 1; rounds < 2; jobs++) {
        json_t *kind = daemon_plan(&service->daemon, AMXGEMM_BF16, shape.m, shape.k, shape.n);
        assert_int_equal(json_integer_value(json_object_get(kind, "jobs")), jobs);
        rounds = rounds_timed(kind);
        bool settled = json_is_true(json_object_get(kind, "settled"));
        if (settled && rounds == 0) /* only a stand-in for a kernel of oneDNN's goes untuned */
            assert_contains(text_of(kind, "why"), "oneDNN");
        json_decref(kind);
        if (settled)
            break;
        matrix_fill(&problem.c, 0);
        assert_ok(amxgemm_matmul(service->client, &problem.op));
        assert_true(matrix_has_same_bits(&first, &problem.c));
    }
    matrix_destroy(&first);
    problem_destroy(&problem);
}

static void with_no_rounds_the_model_decides(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--autotune-rounds", "0"));
    for (int64_t n = 1; n <= 40; n++) /* more kinds than a page of the report holds */
        solve(service, plain_types[0], (struct shape){3, 20, n});
    json_t *kind = daemon_plan(&service->daemon, AMXGEMM_F32, 3, 20, 40);
    assert_contains(text_of(kind, "why"), "the model's plan: untuned");
    assert_int_equal(json_array_size(json_object_get(kind, "candidates")), 1);
    json_decref(kind);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_backend_does_the_work_or_the_report_says_why_not),
        SERVICE_TEST(no_thread_starts_outside_the_pool),
        SERVICE_TEST(tuning_times_other_plans_and_changes_no_bit),
        SERVICE_TEST(with_no_rounds_the_model_decides),
    };
    return variant_run_tests(tests, COUNT(tests));
}
