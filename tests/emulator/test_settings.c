/* Each setting has its effect. They are read at start, so this program runs itself as a probe. */
#include "proto/linux.h"
#include "tests/emulator/rig.h"
#include "tests/support/check.h"

#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LEAF_FEATURES = 7,
    EDX_AMX = 1 << 22 | 1 << 24 | 1 << 25,
    PATH_BYTES = 64
};

static bool cpuid_shows_amx(void)
{
    unsigned unused;
    unsigned edx = 0;
    __get_cpuid_count(LEAF_FEATURES, 0, &unused, &unused, &unused, &edx);
    return (edx & EDX_AMX) == EDX_AMX;
}

static bool lists_tile_data(int question)
{
    uint64_t components = 0;
    syscall(SYS_arch_prctl, question, &components);
    return components >> COMPONENT_TILE_DATA & 1;
}

/* Tells stderr what a program sees on its way to two products of zeros. */
static int probe(void)
{
    fprintf(stderr, "cpuid %d, advertised %d; ", cpuid_shows_amx(), emulator_advertises());
    fprintf(stderr, "supported %d, permitted %d; ", lists_tile_data(ARCH_GET_XCOMP_SUPP),
            lists_tile_data(ARCH_GET_XCOMP_PERM));
    int error = request_permission() ? 0 : errno;
    fprintf(stderr, "errno %d, permitted %d; ", error, lists_tile_data(ARCH_GET_XCOMP_PERM));
    if (error)
        return 0;

    union tile integers = {0};
    union tile floats = {0};
    configure_whole_tiles();
    MULTIPLY(tdpbssd, 0, 1, 2);
    STORE(0, &integers, ROW_BYTES);
    ZERO(0);
    MULTIPLY(tdpbf16ps, 0, 1, 2);
    STORE(0, &floats, ROW_BYTES);
    RELEASE();
    fprintf(stderr, "sums %u and %g", integers.cells[0][0], floats.floats[0][0]);
    return 0;
}

struct setting {
    const char *name, *value;
};

static void become_probe(const void *argument)
{
    const struct setting *setting = argument;
    setenv(TILES_EMULATE, "always", true);
    setenv(setting->name, setting->value, true);
    execl("/proc/self/exe", "test_settings", "probe", NULL);
}

static void assert_probe(struct setting setting, int signal_number, const char *output)
{
    struct outcome outcome = run_in_child(become_probe, &setting);
    assert_contains(outcome.output, output);
    assert_int_equal(outcome.signal, signal_number);
    assert_int_equal(outcome.status, 0);
}

static void permission_is_granted_on_request_or_refused_as_told(void **state)
{
    (void)state;
    assert_probe((struct setting){TILES_PERMISSION_ERRNO, ""}, 0,
                 "supported 1, permitted 0; errno 0, permitted 1; sums 0 and 0");
    assert_probe((struct setting){TILES_PERMISSION_ERRNO, "28"}, 0, "errno 28, permitted 0;");
}

static void tiles_misbehave_as_told(void **state)
{
    (void)state;
    assert_probe((struct setting){TILES_FAULT, "wrong"}, 0, "sums 1 and 1");
    assert_probe((struct setting){TILES_FAULT, "illegal"}, SIGILL,
                 emulator_counters() ? "errno 0, permitted 1; tile emulator: LDTILECFG"
                                     : "errno 0, permitted 1; tile emulator: TDPBSSD");
}

static void tiles_work_without_cpuid(void **state)
{
    (void)state;
    skip_unless_emulated();
    assert_probe((struct setting){TILES_CPUID, "off"}, 0,
                 "cpuid 0, advertised 0; supported 1, permitted 0; errno 0, permitted 1; sums 0");
}

static void cpuid_shows_amx_exactly_when_advertised(void **state)
{
    (void)state;
    skip_unless_emulated();
    assert_int_equal(cpuid_shows_amx(), emulator_advertises());
}

static void processes_add_to_one_file_of_counters(void **state)
{
    (void)state;
    int file = memfd_create("counters", 0);
    require(file >= 0);
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    assert_probe((struct setting){TILES_COUNTERS, path}, 0, "sums 0 and 0");
    assert_probe((struct setting){TILES_COUNTERS, path}, 0, "sums 0 and 0");

    struct tile_counters counters;
    require(read(file, &counters, sizeof counters) == sizeof counters);
    assert_int_equal(counters.multiplies, 4);
    assert_int_equal(counters.configured_threads, 0);
    close(file);
}

static void a_senseless_setting_stops_the_program(void **state)
{
    (void)state;
    assert_probe((struct setting){TILES_COUNTERS, "/"}, SIGABRT, "cannot create /");
    assert_probe((struct setting){TILES_PERMISSION_ERRNO, "EPERM"}, SIGABRT, "not an errno");
    assert_probe((struct setting){TILES_FAULT, "worng"}, SIGABRT, "not wrong or illegal");
    assert_probe((struct setting){TILES_CPUID, "no"}, SIGABRT, "not off");
    assert_probe((struct setting){TILES_EMULATE, "yes"}, SIGABRT, "not always");
}

int main(int count, char **arguments)
{
    if (count > 1 && strcmp(arguments[1], "probe") == 0)
        return probe();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(permission_is_granted_on_request_or_refused_as_told),
        cmocka_unit_test(tiles_misbehave_as_told),
        cmocka_unit_test(tiles_work_without_cpuid),
        cmocka_unit_test(cpuid_shows_amx_exactly_when_advertised),
        cmocka_unit_test(processes_add_to_one_file_of_counters),
        cmocka_unit_test(a_senseless_setting_stops_the_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
