/* The daemon fits itself to the machine: its cores, its cgroup and its instruction sets. */
#include "daemon/platform/cgroup.h"
#include "daemon/platform/cpu.h"
#include "daemon/platform/memory.h"
#include "daemon/platform/topology.h"
#include "daemon/store/budget.h"
#include "proto/clock.h"
#include "tests/unit/fake_root.h"
#include "tests/unit/rig.h"

static void a_quota_of_two_cpus_gives_two(void **state)
{
    write_file(*state, "proc/self/cgroup", "0::/system.slice/amxgemmd.service\n");
    write_file(*state, "sys/fs/cgroup/system.slice/amxgemmd.service/cpu.max", "200000 100000\n");
    assert_int_equal(cgroup_read_limits(*state).cpus, 2);
}

static void the_tightest_ancestor_counts(void **state)
{
    write_file(*state, "proc/self/cgroup", "0::/a/b\n");
    write_file(*state, "sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    write_file(*state, "sys/fs/cgroup/a/b/memory.max", "4096000\n");
    write_file(*state, "sys/fs/cgroup/a/cpu.max", "175000 50000\n");
    write_file(*state, "sys/fs/cgroup/a/memory.max", "max\n");
    write_file(*state, "sys/fs/cgroup/cpu.max", "800000 100000\n");
    assert_int_equal(cgroup_read_limits(*state).cpus, 3);
    assert_int_equal(cgroup_read_limits(*state).memory_bytes, 4096000);
}

static void a_container_on_version_1_sees_its_group_at_the_mount_point(void **state)
{
    write_file(*state, "proc/self/cgroup", "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n");
    write_file(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    write_file(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
    assert_int_equal(cgroup_read_limits(*state).cpus, 1);
    assert_int_equal(cgroup_read_limits(*state).memory_bytes, 1048576);
}

static void no_quota_is_no_limit(void **state)
{
    assert_int_equal(cgroup_read_limits(*state).cpus, INT64_MAX);
    write_file(*state, "proc/self/cgroup", "1:cpu:/\n");
    write_file(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    write_file(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_read_limits(*state).cpus, INT64_MAX);
}

#define NODE "sys/devices/system/node/node1/"
static const struct id_set node_1 = {{1 << 1}};

static void reserved_huge_pages_are_not_free_memory(void **state)
{
    write_file(*state, NODE "meminfo", "Node 1 MemTotal: 8388608 kB\n");
    write_file(*state, NODE "hugepages/hugepages-2048kB/nr_hugepages", "512\n");
    write_file(*state, NODE "hugepages/hugepages-1048576kB/nr_hugepages", "3\n");
    struct memory memory;
    memory_open(&memory, *state, &node_1);
    assert_int_equal(memory_tightest(&memory)->bytes, 4096 * MIB);
    write_file(*state, NODE "hugepages/hugepages-1048576kB/nr_hugepages", "4\n");
    assert_int_equal(memory_measure(&memory, 0), 3072 * MIB);
    memory_close(&memory);

    write_file(*state, "proc/meminfo", "MemTotal: 8388608 kB\n");
    write_file(*state, "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "1024\n");
    memory_open(&memory, *state, NULL);
    assert_int_equal(memory_measure(&memory, 0), 6144 * MIB);
    memory_close(&memory);
}

/* The anonymous memory is our own, and 300 kB of it are locked, beside 200 kB of files. */
static void what_the_kernel_cannot_reclaim_is_taken(void **state)
{
    write_file(*state, "proc/self/status", "RssAnon: 1000 kB\nVmPTE: 4 kB\n");
    write_file(*state, NODE "meminfo",
               "Node 1 MemTotal: 100000 kB\nNode 1 Active(anon): 600 kB\n"
               "Node 1 Inactive(anon): 100 kB\nNode 1 Active(file): 50000 kB\n"
               "Node 1 Unevictable: 500 kB\nNode 1 AnonPages: 1000 kB\nNode 1 PageTables: 34 kB\n"
               "Node 1 SReclaimable: 9000 kB\nNode 1 SUnreclaim: 7000 kB\n");
    struct memory memory;
    memory_open(&memory, *state, &node_1);
    assert_int_equal(memory_measure(&memory, 0), (100000 - 7000 - 200 - 30) * KIB);
    memory_close(&memory);

    write_file(*state, "proc/self/cgroup", "0::/a\n");
    write_file(*state, "sys/fs/cgroup/a/memory.max", "1000000\n");
    write_file(*state, "sys/fs/cgroup/a/memory.stat",
               "anon 0\nfile 9000\npagetables 4126\nunevictable 200\nslab_unreclaimable 7000\n");
    memory_open(&memory, *state, &node_1);
    assert_int_equal(memory_measure(&memory, 0), 1000000 - 7000 - 200 - 30);
    memory_close(&memory);
}

/* Node 2 is not ours. */
static void the_memory_of_several_nodes_adds_up(void **state)
{
    write_file(*state, NODE "meminfo",
               "Node 1 MemTotal: 100000 kB\nNode 1 SUnreclaim: 7000 kB\n"
               "Node 1 PageTables: 30 kB\n");
    write_file(*state, NODE "../node2/meminfo", "Node 2 MemTotal: 900000 kB\n");
    write_file(*state, NODE "../node3/meminfo",
               "Node 3 MemTotal: 50000 kB\nNode 3 SUnreclaim: 500 kB\n");
    write_file(*state, NODE "../node3/hugepages/hugepages-2048kB/nr_hugepages", "1\n");
    struct memory memory;
    memory_open(&memory, *state, &(struct id_set){{1 << 1 | 1 << 3}});
    assert_int_equal(memory_tightest(&memory)->bytes, (150000 - 2048) * KIB);
    assert_int_equal(memory_measure(&memory, 0), (150000 - 2048 - 7530) * KIB);
    memory_close(&memory);
}

static void an_unbound_process_has_the_nodes_of_its_cpuset(void **state)
{
    write_file(*state, "proc/meminfo", "MemTotal: 300000 kB\n");
    write_file(*state, NODE "meminfo", "Node 1 MemTotal: 100000 kB\n");
    write_file(*state, NODE "../online", "0-1\n");
    write_file(*state, NODE "../has_memory", "0-1\n");
    for (int is_confined = 0; is_confined < 2; is_confined++) {
        write_file(*state, "proc/self/status",
                   is_confined ? "Mems_allowed_list:\t1\n" : "Mems_allowed_list:\t0-1\n");
        struct memory memory;
        memory_open(&memory, *state, NULL);
        assert_int_equal(memory_tightest(&memory)->bytes, (is_confined ? 100000 : 300000) * KIB);
        memory_close(&memory);
    }
}

/* These stand in for a reaper that closes nothing until it is waited for. */
static int64_t unreaped_bytes;

int64_t reaper_pending_bytes(const struct reaper *reaper)
{
    (void)reaper;
    return unreaped_bytes;
}

void reaper_await(struct reaper *reaper, int64_t pending_bytes)
{
    (void)reaper, (void)pending_bytes;
    unreaped_bytes = 0;
}

static void an_emptied_block_hides_no_other_programs_memory(void **state)
{
    write_file(*state, "proc/self/cgroup", "0::/\n");
    write_file(*state, "sys/fs/cgroup/memory.max", "268435456\n");
    write_file(*state, "sys/fs/cgroup/memory.stat", "anon 0\nshmem 134217728\n");
    struct memory memory;
    struct budget budget;
    memory_open(&memory, *state, NULL);
    budget_init(&budget, &memory, NULL, 0);
    struct ledger ledger = {0};
    struct account account = {.ledger = &ledger};
    const struct claim claim = {&account, RESOURCE_WEIGHT_BYTES, .amount = 128 * MIB};
    unreaped_bytes = 128 * MIB;
    assert_false(budget_admit(&budget, &claim, &(struct failure){0}));
    memory_close(&memory);
}

/* Each measurement finds another figure, and is counted by that. */
static void ops_that_a_ring_is_refused_seldom_measure(void **state)
{
    write_file(*state, NODE "meminfo", "Node 1 MemTotal: 262144 kB\n");
    struct memory memory;
    struct budget budget;
    memory_open(&memory, *state, &node_1);
    budget_init(&budget, &memory, NULL, 0);
    struct ledger ledger = {0};
    struct account account = {.ledger = &ledger};
    const struct claim claim = {&account, RESOURCE_OPS, 1 << 20, .is_hurried = true};

    int64_t start_ns = clock_now_ns();
    int64_t measurements = 0;
    for (int kib = 1; kib <= 100; kib++) {
        char text[64];
        snprintf(text, sizeof text, "Node 1 SUnreclaim: %d kB\n", kib);
        write_file(*state, NODE "meminfo", text);
        assert_false(budget_admit(&budget, &claim, &(struct failure){0}));
        measurements += budget.others_bytes == kib * KIB;
    }
    assert_in_range(measurements, 1, 1 + (clock_now_ns() - start_ns) / (10 * NS_PER_MS));
    memory_close(&memory);
}

static void the_l3_is_as_sysfs_says_or_else_absent(void **state)
{
    assert_int_equal(topology_l3_bytes(*state), 0);
    write_file(*state, "sys/devices/system/cpu/cpu0/cache/index3/size", "107520K\n");
    assert_int_equal(topology_l3_bytes(*state), 105 << 20);
}

static void part_of_avx512_gets_the_best_that_it_has(void **state)
{
    (void)state;
    const unsigned skylake = CPU_AVX2 | CPU_AVX512F | CPU_AVX512BW;
    const unsigned ice_lake = skylake | CPU_AVX512VNNI;
    assert_int_equal(isa_best(0), ISA_PORTABLE);
    assert_int_equal(isa_best(CPU_AVX2), ISA_AVX2);
    assert_int_equal(isa_best(skylake), ISA_AVX512);
    assert_contains(
        method_kernel(rig_method(AMXGEMM_S8, AMXGEMM_S8), ISA_AVX512, CPU_AVX2 | CPU_AVX512F)->name,
        "avx2");
    assert_contains(method_kernel(rig_method(AMXGEMM_S8, AMXGEMM_S8), ISA_AVX512, skylake)->name,
                    "avx512bw");
    assert_contains(method_kernel(rig_method(AMXGEMM_S8, AMXGEMM_S8), ISA_AVX512, ice_lake)->name,
                    "avx512vnni");
    assert_contains(
        method_kernel(rig_method(AMXGEMM_BF16, AMXGEMM_BF16), ISA_AVX512, ice_lake)->name,
        "avx512f");
    assert_contains(method_kernel(rig_method(AMXGEMM_S8, AMXGEMM_S8), ISA_AVX2, ice_lake)->name,
                    "avx2");
    assert_contains(
        method_kernel(rig_method(AMXGEMM_S8, AMXGEMM_S8), ISA_AMX, CPU_AVX2 | CPU_AVXVNNI)->name,
        "avxvnni");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_ROOT(a_quota_of_two_cpus_gives_two),
        IN_ROOT(the_tightest_ancestor_counts),
        IN_ROOT(the_l3_is_as_sysfs_says_or_else_absent),
        IN_ROOT(a_container_on_version_1_sees_its_group_at_the_mount_point),
        IN_ROOT(no_quota_is_no_limit),
        IN_ROOT(reserved_huge_pages_are_not_free_memory),
        IN_ROOT(what_the_kernel_cannot_reclaim_is_taken),
        IN_ROOT(an_emptied_block_hides_no_other_programs_memory),
        IN_ROOT(ops_that_a_ring_is_refused_seldom_measure),
        IN_ROOT(the_memory_of_several_nodes_adds_up),
        IN_ROOT(an_unbound_process_has_the_nodes_of_its_cpuset),
        cmocka_unit_test(part_of_avx512_gets_the_best_that_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
