/* The daemon's counters say who did what. */
#include "tests/service/harness/service.h"

static int64_t number_at(const json_t *object, const char *outer, const char *inner)
{
    const json_t *number = json_object_get(json_object_get(object, outer), inner);
    require(json_is_integer(number));
    return json_integer_value(number);
}

static int64_t count_up_to(const json_t *metrics, const char *histogram, int64_t bound)
{
    const json_t *bounds = json_object_get(json_object_get(metrics, histogram), "bounds");
    const json_t *counts = json_object_get(json_object_get(metrics, histogram), "counts");
    assert_int_equal(json_array_size(counts), json_array_size(bounds) + 1);
    int64_t total = 0;
    for (size_t i = 0; i < json_array_size(counts); i++)
        if (json_integer_value(json_array_get(bounds, i)) <= bound)
            total += json_integer_value(json_array_get(counts, i));
    return total;
}

static void assert_usage(json_t *page, const char *name, int ops, int rows)
{
    int counted_ops;
    int counted_rows;
    json_int_t ns;
    require(json_unpack(page, "{s:[{s:i, s:i, s:I}]}", name, "ops", &counted_ops, "rows",
                        &counted_rows, "compute_ns", &ns) == 0);
    assert_int_equal(counted_ops, ops);
    assert_int_equal(counted_rows, rows);
    assert_true(ns > 0);
    json_decref(page);
}

static void both_transports_are_counted_in_all_and_by_client_and_weight(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_client *clients[] = {service->client,
                                 daemon_connect_by(&service->daemon, AMXGEMM_TRANSPORT_SOCKET)};
    amxgemm_op wrong = problem.op;
    wrong.c_dtype = AMXGEMM_S32;
    for (int i = 0; i < 6; i++) {
        assert_solves(clients[i % 2], &problem);
        assert_fails(amxgemm_matmul(clients[i % 2], &wrong), UNSUPPORTED, "c_dtype s32");
    }

    json_t *metrics = daemon_report(&service->daemon, WIRE_METRICS);
    assert_int_equal(number_at(metrics, "requests", "submit"), 12);
    assert_int_equal(number_at(metrics, "requests", "strip"), 1);
    assert_int_equal(number_at(metrics, "errors", "unsupported"), 6);
    assert_int_equal(number_at(metrics, "errors", "invalid"), 0);
    assert_int_equal(number_at(metrics, "pass_rows", "sum"), 6 * SMALL_M);
    assert_int_equal(count_up_to(metrics, "pass_rows", 4), 0);
    assert_int_equal(count_up_to(metrics, "pass_rows", 8), 6);
    assert_int_equal(count_up_to(metrics, "queue_ns", INT64_MAX), 7); /* with the strip */
    assert_int_equal(count_up_to(metrics, "compute_ns", INT64_MAX), 7);
    json_decref(metrics);
    assert_usage(daemon_report(&service->daemon, WIRE_CLIENTS), "clients", 3, 3 * SMALL_M);
    assert_usage(daemon_report(&service->daemon, WIRE_LIST), "weights", 6, 6 * SMALL_M);
    amxgemm_disconnect(clients[1]);
    problem_destroy(&problem);
}

static void the_share_of_huge_pages_is_the_kernels_before_and_after_a_restart(void **state)
{
    struct service *service = *state;
    struct problem problem =
        service_named_problem(service, "w", f32_types, (struct shape){1, 1024, 2304});
    for (int round = 0; round < 2; round++) {
        if (round > 0)
            service_revive(service, SIGKILL);
        assert_solves(service->client, &problem); /* which waits for a kept weight's check */
        assert_int_equal(daemon_figure(&service->daemon, "huge_eligible_bytes"), 8 << 20);
        assert_eventually(daemon_figure(&service->daemon, "huge_bytes") ==
                          daemon_measure(&service->daemon, "ShmemPmdMapped"));
    }
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_eventually(daemon_figure(&service->daemon, "huge_eligible_bytes") == 0);
    assert_int_equal(daemon_figure(&service->daemon, "huge_bytes"), 0);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(both_transports_are_counted_in_all_and_by_client_and_weight),
        MANAGED_TEST(the_share_of_huge_pages_is_the_kernels_before_and_after_a_restart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
