/* Which nodes, CPUs and workers a daemon takes, on machines that are made up. */
#include "daemon/platform/placement.h"
#include "daemon/platform/topology.h"
#include "tests/unit/fake_root.h"

#define NODES "sys/devices/system/node/"

static struct id_set set_of(const char *list)
{
    struct id_set set = {0};
    require(!*list || id_set_parse(list, &set));
    return set;
}

static void assert_set(struct id_set set, const char *list)
{
    const struct id_list found = id_set_format(&set);
    assert_string_equal(found.text, list);
}

/* Nodes 0, 1 and 4 have 3, 3 and 2 cores, with second threads from CPU 2000 on. Node 2 has only
 * memory, and node 3 only a CPU. */
static void describe_machine(const char *root)
{
    write_file(root, NODES "online", "0-4\n");
    write_file(root, NODES "has_memory", "0-2,4\n");
    write_file(root, NODES "node0/cpulist", "0-2,2000-2002\n");
    write_file(root, NODES "node1/cpulist", "3-5,2003-2005\n");
    write_file(root, NODES "node2/cpulist", "\n");
    write_file(root, NODES "node3/cpulist", "8\n");
    write_file(root, NODES "node4/cpulist", "6-7,2006-2007\n");
    for (int i = 0; i < 16; i++) {
        char name[128];
        char siblings[32];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 i % 8 + i / 8 * 2000);
        snprintf(siblings, sizeof siblings, "%d,%d\n", i % 8, i % 8 + 2000);
        write_file(root, name, siblings);
    }
}

static struct placement placement;
static struct failure failure;

static bool plan(const char *root, const char *nodes, const char *cpus, int threads,
                 const char *allowed)
{
    const bool spans_all = strcmp(nodes, "all") == 0;
    const struct placement_request request = {spans_all, set_of(spans_all ? "" : nodes), threads,
                                              set_of(cpus)};
    const struct id_set mask = set_of(allowed ? allowed : "0-8,2000-2007");
    return placement_plan(&placement, &request, root, &mask, &failure);
}

static void one_node_is_the_default(void **state)
{
    describe_machine(*state);
    assert_true(plan(*state, "", "", 0, "4-7,2004"));
    assert_set(placement.nodes, "1");
    assert_set(placement.cpus, "4-5,2004");
    assert_int_equal(placement.threads, 2);
    assert_false(placement.is_whole_machine);
}

static void all_takes_the_nodes_with_cpus_and_memory_and_deals_workers_in_turn(void **state)
{
    describe_machine(*state);
    assert_true(plan(*state, "all", "", 0, NULL));
    assert_set(placement.nodes, "0-1,4");
    assert_int_equal(placement.threads, 8);
    assert_memory_equal(placement.home_of, ((int[]){0, 1, 2, 0, 1, 2, 0, 1}), sizeof(int[8]));

    struct id_set affinities[8];
    assert_true(placement_find_affinities(&placement, *state, affinities));
    assert_set(affinities[2], "6,2006");
    assert_set(affinities[7], "5,2005");

    write_file(*state, "proc/self/status", "Name:\tamxgemmd\nMems_allowed_list:\t1-4\n");
    assert_true(plan(*state, "all", "", 0, NULL));
    assert_set(placement.nodes, "1,4");
}

static void other_numbers_of_workers_float_within_their_nodes(void **state)
{
    describe_machine(*state);
    struct id_set affinities[16];
    assert_true(plan(*state, "all", "", 16, NULL));
    assert_true(placement.homes[0].threads == 6 && placement.homes[2].threads == 4);
    assert_true(placement_find_affinities(&placement, *state, affinities));
    assert_set(affinities[1], "3-5,2003-2005");

    assert_true(plan(*state, "all", "", 2, NULL));
    assert_int_equal(placement.home_count, 2);
}

static void a_node_without_cpus_gets_no_workers(void **state)
{
    describe_machine(*state);
    assert_true(plan(*state, "1-2", "", 0, NULL));
    assert_set(placement.nodes, "1-2");
    assert_true(placement.home_count == 1 && placement.homes->node == 1);

    assert_false(plan(*state, "2", "", 0, NULL));
    assert_contains(failure.message, "NUMA node 2 has memory but no CPUs");
    assert_true(plan(*state, "2", "1,2001,3", 0, NULL));
    assert_true(placement.homes->node == 2 && placement.threads == 2);
}

static void a_listed_node_without_memory_for_us_gives_only_its_cpus(void **state)
{
    describe_machine(*state);
    assert_true(plan(*state, "2-3", "", 0, NULL));
    assert_set(placement.nodes, "2");
    assert_true(placement.homes->node == 2 && placement.threads == 1);

    write_file(*state, "proc/self/status", "Mems_allowed_list:\t1,4\n");
    assert_true(plan(*state, "0-1,3-4", "", 0, NULL));
    assert_set(placement.nodes, "1,4");
    assert_set(placement.memoryless_nodes, "0,3");
    assert_true(placement.home_count == 2 && placement.homes->node == 1);
    assert_set(placement.homes->cpus, "0-5,8,2000-2005");

    assert_true(plan(*state, "0", "", 0, NULL));
    assert_set(placement.nodes, "0");
}

static void what_is_not_there_is_refused(void **state)
{
    describe_machine(*state);
    assert_false(plan(*state, "4-5", "", 0, NULL));
    assert_contains(failure.message, "there is no NUMA node 5; this machine has 0-4");
    assert_false(plan(*state, "0-1", "", 0, "6-7"));
    assert_contains(failure.message, "NUMA node 0-1 has no CPU in this process's affinity mask");
}

static void thousands_of_cpus_get_the_most_workers(void **state)
{
    write_file(*state, NODES "online", "0-1\n");
    write_file(*state, NODES "node0/cpulist", "0-999\n");
    write_file(*state, NODES "node1/cpulist", "7192-8191\n");
    assert_true(plan(*state, "all", "", 0, "0-8191"));
    assert_set(placement.cpus, "0-999,7192-8191");
    assert_int_equal(placement.homes[1].threads, POOL_MAX_THREADS / 2);
    assert_true(plan(*state, "1", "", 0, "0-8191"));
    assert_int_equal(placement.threads, 875);
}

static void a_large_node_leaves_some_cores_to_clients(void **state)
{
    const int cores_and_threads[][2] = {{1, 1}, {2, 2}, {15, 15}, {16, 14}, {43, 38}, {64, 56}};
    for (size_t i = 0; i < COUNT(cores_and_threads); i++) {
        char cpus[16];
        snprintf(cpus, sizeof cpus, "1-%d", cores_and_threads[i][0]);
        assert_true(plan(*state, "", "", 0, cpus));
        assert_int_equal(placement.threads, cores_and_threads[i][1]);
    }
}

static void a_kernel_without_numa_has_one_node(void **state)
{
    assert_true(plan(*state, "all", "", 0, "0-3"));
    assert_set(placement.nodes, "0");
    assert_true(placement.is_whole_machine && placement.threads == 4);
}

static void malformed_lists_are_refused(void **state)
{
    (void)state;
    const char *lists[] = {"", "a", "1,", "-1", "3-1", "1-", "1 2", "0-8192"};
    for (size_t i = 0; i < COUNT(lists); i++)
        assert_false(id_set_parse(lists[i], &(struct id_set){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_ROOT(one_node_is_the_default),
        IN_ROOT(all_takes_the_nodes_with_cpus_and_memory_and_deals_workers_in_turn),
        IN_ROOT(other_numbers_of_workers_float_within_their_nodes),
        IN_ROOT(a_node_without_cpus_gets_no_workers),
        IN_ROOT(a_listed_node_without_memory_for_us_gives_only_its_cpus),
        IN_ROOT(what_is_not_there_is_refused),
        IN_ROOT(thousands_of_cpus_get_the_most_workers),
        IN_ROOT(a_large_node_leaves_some_cores_to_clients),
        IN_ROOT(a_kernel_without_numa_has_one_node),
        cmocka_unit_test(malformed_lists_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
