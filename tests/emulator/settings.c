/* Reads the emulator's settings from the environment, and maps its counters. */
#include "tests/emulator/settings.h"

#include "tests/emulator/signals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_ERRNO = 4095
};

struct settings settings;

static struct tile_counters *map_counters(const char *path)
{
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || ftruncate(file, sizeof(struct tile_counters)) != 0)
        die_of(SIGABRT, "%s: cannot create %s: %m", TILES_COUNTERS, path);
    struct tile_counters *counters =
        mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (counters == MAP_FAILED)
        die_of(SIGABRT, "%s: cannot map %s: %m", TILES_COUNTERS, path);
    close(file);
    return counters;
}

static int parse_errno(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 0 || number > MAX_ERRNO)
        die_of(SIGABRT, "%s is \"%s\", not an errno's number", TILES_PERMISSION_ERRNO, text);
    return (int)number;
}

static const char *value_of(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

bool settings_insist(void)
{
    const char *when = value_of(TILES_EMULATE);
    if (*when && strcmp(when, "always") != 0)
        die_of(SIGABRT, "%s is \"%s\", not always", TILES_EMULATE, when);
    return *when;
}

void settings_read(void)
{
    static struct tile_counters private_counters;
    const char *path = value_of(TILES_COUNTERS);
    settings.counters_are_shared = *path;
    settings.counters = *path ? map_counters(path) : &private_counters;
    settings.permission_errno = parse_errno(value_of(TILES_PERMISSION_ERRNO));

    const char *fault = value_of(TILES_FAULT);
    settings.wrong_sums = strcmp(fault, "wrong") == 0;
    settings.always_illegal = strcmp(fault, "illegal") == 0;
    if (*fault && !settings.wrong_sums && !settings.always_illegal)
        die_of(SIGABRT, "%s is \"%s\", not wrong or illegal", TILES_FAULT, fault);

    const char *cpuid = value_of(TILES_CPUID);
    settings.hide_from_cpuid = strcmp(cpuid, "off") == 0;
    if (*cpuid && !settings.hide_from_cpuid)
        die_of(SIGABRT, "%s is \"%s\", not off", TILES_CPUID, cpuid);
}
