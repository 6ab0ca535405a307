/* Where weights lie changes no result: small ones on shared huge pages, and all on several nodes.
 */
#include "tests/service/harness/routed.h"

#include <sched.h>
#include <sys/mount.h>

/* ---- Huge pages ---- */

enum {
    SMALL_WEIGHTS = 24
};

static const struct shape half_a_megabyte = {2, 512, 256};

static void register_small_weights(struct service *service, struct problem *problems)
{
    for (int i = 0; i < SMALL_WEIGHTS; i++) {
        struct problem *problem = &problems[i];
        *problem = problem_create(service->client, &service->random, f32_types, half_a_megabyte);
        assert_ok(amxgemm_unregister(service->client, problem->op.weight));
    }
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
    for (int i = 0; i < SMALL_WEIGHTS; i++)
        problems[i].op.weight =
            register_matrix(service->client, (char[]){(char)('a' + i), '\0'}, &problems[i].w);
    if (daemon_figure(&service->daemon, "huge_bytes") > 0)
        return;
    for (int i = 0; i < SMALL_WEIGHTS; i++)
        problem_destroy(&problems[i]);
    assert_true(daemon_figure(&service->daemon, "huge_eligible_bytes") > 0 ||
                daemon_measure(&service->daemon, "AnonHugePages") == 0);
    skip_because("this kernel gives no huge pages");
}

static void small_weights_share_huge_pages_and_are_freed_one_by_one(void **state)
{
    struct service *service = *state;
    const struct daemon *daemon = &service->daemon;
    struct problem problems[SMALL_WEIGHTS];
    register_small_weights(service, problems);
    const int64_t bytes = daemon_figure(daemon, "packed_bytes");
    assert_in_range(daemon_figure(daemon, "huge_bytes"), bytes - (4 << 20), bytes);
    assert_true(daemon_measure(daemon, "AnonHugePages") >= daemon_figure(daemon, "huge_bytes"));
    assert_int_equal(daemon_figure(daemon, "huge_copied_bytes"), 0);
    assert_true(daemon_count_mappings(daemon) < SMALL_WEIGHTS / 2); /* their memfds have gone */

    const int64_t before = daemon_measure(daemon, "Anonymous");
    for (int i = 1; i < SMALL_WEIGHTS; i += 2)
        assert_ok(amxgemm_unregister(service->client, problems[i].op.weight));
    assert_eventually(daemon_figure(daemon, "huge_bytes") == 0);
    assert_eventually(daemon_measure(daemon, "Anonymous") < before - bytes * 2 / 5);

    for (int i = 1; i < SMALL_WEIGHTS; i += 2) {
        problem_destroy(&problems[i]);
        problems[i] = problem_create(service->client, &service->random, f32_types, half_a_megabyte);
    }
    assert_true(daemon_figure(daemon, "huge_bytes") >= 2 << 20);
    for (int i = 0; i < SMALL_WEIGHTS; i++) {
        assert_solves(service->client, &problems[i]);
        problem_destroy(&problems[i]);
    }
}

static void kept_ones_are_copied_again_after_a_crash(void **state)
{
    struct service *service = *state;
    struct problem problems[SMALL_WEIGHTS];
    register_small_weights(service, problems);
    service_revive(service, SIGKILL);
    for (int i = 0; i < SMALL_WEIGHTS; i++)
        assert_solves(service->client, &problems[i]);
    const int64_t bytes = daemon_figure(&service->daemon, "packed_bytes");
    assert_int_equal(daemon_figure(&service->daemon, "huge_copied_bytes"), bytes);
    assert_in_range(daemon_figure(&service->daemon, "huge_bytes"), bytes - (4 << 20), bytes);

    for (int i = 0; i < SMALL_WEIGHTS; i++) {
        assert_ok(amxgemm_unregister(service->client, problems[i].op.weight));
        problem_destroy(&problems[i]);
    }
    assert_eventually(daemon_figure(&service->daemon, "huge_copied_bytes") == 0);
}

static void an_unnamed_one_is_not_held_twice(void **state)
{
    struct service *service = *state;
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, half_a_megabyte);
    assert_solves(service->client, &problem);
    assert_int_equal(daemon_figure(&service->daemon, "huge_copied_bytes"), 0);
    problem_destroy(&problem);
}

/* ---- Nodes ---- */

enum {
    NODES = 2
};

static bool write_list(const char *path, const char *list)
{
    FILE *file = fopen(path, "we");
    return file && (fputs(list, file), fclose(file) == 0);
}

/* Shows this process alone a node for each of its first CPUs. Its pages stay where they are. */
static bool try_to_fake_nodes(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < NODES ||
        unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("nodes", "/sys/devices/system/node", "tmpfs", 0, NULL) != 0)
        return false;
    for (int node = 0, cpu = 0; node < NODES; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char path[64];
        char list[16];
        snprintf(path, sizeof path, "/sys/devices/system/node/node%d", node);
        mkdir(path, 0755);
        snprintf(path, sizeof path, "/sys/devices/system/node/node%d/cpulist", node++);
        snprintf(list, sizeof list, "%d\n", cpu);
        if (!write_list(path, list))
            return false;
    }
    return write_list("/sys/devices/system/node/online", "0-1\n");
}

static void fake_nodes(void)
{
    require(try_to_fake_nodes());
}

static void span_nodes(struct service *service)
{
    pid_t probe = child_fork();
    if (probe == 0)
        _exit(!try_to_fake_nodes());
    if (child_wait(probe) != 0)
        skip_because("faking nodes takes root, a mount namespace, two CPUs and a kernel with NUMA");
    service->setup = daemon_setup_with(service->setup, "--numa-node", "all");
    service->setup = daemon_setup_with(service->setup, "--threads", "5");
    service->setup = daemon_setup_with(service->setup, "--compress", "on");
    service->setup.before_exec = fake_nodes;
    service_revive(service, SIGTERM);

    json_t *status = daemon_status(&service->daemon);
    const char *nodes;
    int first, second;
    require(json_unpack(status, "{s:s,s:{s:i,s:i!}}", "numa_nodes", &nodes, "numa_threads", "0",
                        &first, "1", &second) == 0);
    assert_string_equal(nodes, "0-1");
    assert_true(first == 3 && second == 2);
    json_decref(status);
}

static struct matrix solve(struct service *service, const struct problem *problem)
{
    assert_solves(service->client, problem);
    return matrix_clone(&problem->c);
}

static void kept_weights_give_the_same_bits_on_one_node_and_on_several(void **state)
{
    struct service *service = *state;
    const struct shape shapes[] = {{1, 700, 1100}, {9, 300, 2001}, {330, 256, 2100}, {3, 90, 70}};
    struct problem problems[COUNT(shapes)];
    struct matrix results[COUNT(shapes)];
    const struct daemon_setup one_node = service->setup;
    span_nodes(service);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        problems[i] =
            service_named_problem(service, (char[]){(char)('a' + i), '\0'}, f32_types, shapes[i]);
        results[i] = solve(service, &problems[i]);
    }
    for (int round = 0; round < 2; round++) {
        service->setup = one_node;
        if (round == 0)
            service_revive(service, SIGKILL);
        else
            span_nodes(service);
        for (size_t i = 0; i < COUNT(shapes); i++) {
            struct matrix result = solve(service, &problems[i]);
            assert_true(matrix_has_same_bits(&result, &results[i]));
            matrix_destroy(&result);
        }
    }
    for (size_t i = 0; i < COUNT(shapes); i++) {
        matrix_destroy(&results[i]);
        problem_destroy(&problems[i]);
    }
}

static void compressed_weights_and_experts_are_split_too(void **state)
{
    struct service *service = *state;
    span_nodes(service);
    struct problem problem =
        service_named_problem(service, "w", (struct types){AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32},
                              (struct shape){2, 1024, 3000});
    assert_solves(service->client, &problem);
    assert_true(daemon_figure(&service->daemon, "packed_bytes") < 1024 * 3000 * 2);
    problem_destroy(&problem);

    struct known_stack stack = service_stack(service, (struct weight_kind){.dtype = AMXGEMM_F32},
                                             (struct shape){5, 350, 350});
    for (int64_t m = 1; m < 50; m += 24) {
        struct routed routed =
            routed_create(&service->random, (struct stacks){&stack, &stack, &stack}, m, 2);
        assert_routed_is_right(service->client, &routed);
        routed_destroy(&routed);
    }
    known_stack_destroy(&stack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(small_weights_share_huge_pages_and_are_freed_one_by_one),
        MANAGED_TEST(kept_ones_are_copied_again_after_a_crash),
        MANAGED_TEST(an_unnamed_one_is_not_held_twice),
        MANAGED_TEST(kept_weights_give_the_same_bits_on_one_node_and_on_several),
        MANAGED_TEST(compressed_weights_and_experts_are_split_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
