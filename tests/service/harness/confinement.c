/* Makes the cgroup, and removes it again. */
#include "tests/service/harness/confinement.h"

#include <limits.h>
#include <sys/mman.h>

static char group[PATH_MAX];

int64_t limit_mib(void)
{
    const char *text = getenv("BUDGET_MIB");
    return text ? strtol(text, NULL, 10) : 256;
}

bool write_number(const char *folder, const char *name, int64_t number)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "we");
    return file && (fprintf(file, "%lld\n", (long long)number), fclose(file) == 0);
}

/* Makes a child of this process's own group, in version 1 or else 2. */
static bool create_group(void)
{
    rmdir(group);
    FILE *memberships = fopen("/proc/self/cgroup", "re");
    require(memberships);
    bool created = false;
    for (char line[1024]; !created && fgets(line, sizeof line, memberships);) {
        bool is_v1 = strstr(line, ":memory:/") != NULL;
        if (!is_v1 && strncmp(line, "0::/", 4) != 0)
            continue;
        line[strcspn(line, "\n")] = '\0';
        snprintf(group, sizeof group, "/sys/fs/cgroup%s%s/amxgemm-test-%d", is_v1 ? "/memory" : "",
                 strchr(line, '/'), getpid());
        char procs[sizeof group + sizeof "/cgroup.procs"];
        snprintf(procs, sizeof procs, "%s/cgroup.procs", group);
        created =
            mkdir(group, 0755) == 0 && access(procs, W_OK) == 0 &&
            write_number(group, is_v1 ? "memory.limit_in_bytes" : "memory.max", limit_mib() * MIB);
        if (!created)
            rmdir(group);
    }
    fclose(memberships);
    return created;
}

void join_group(void)
{
    require(write_number(group, "cgroup.procs", getpid()));
}

/* A failed tear-down ends early, so this runs again at exit. */
static void remove_group(void)
{
    child_kill_all();
    rmdir(group);
}

void confine(struct service *service)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("a sanitizer's memory is outside the budget");
#endif
    if (!create_group())
        skip_because("this takes the right to make a memory cgroup");
    atexit(remove_group);
    service->setup.before_exec = join_group;
    service_revive(service, SIGTERM);
}

int confined_tear_down(void **state)
{
    service_tear_down(state);
    remove_group();
    return 0;
}

void run_client(struct service *service, void (*act)(const struct daemon *), bool is_inside)
{
    int descriptors = service_count_descriptors(service);
    pid_t child = child_fork();
    if (child == 0) {
        if (is_inside)
            join_group();
        act(&service->daemon);
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    assert_eventually(daemon_count_descriptors(&service->daemon) <= descriptors);
    assert_serves(service->client);
}

float *map_zeroes(int64_t bytes)
{
    float *zeroes = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(zeroes != MAP_FAILED);
    return zeroes;
}

amxgemm_status try_weight(amxgemm_client *client, const char *name, int64_t mib,
                          amxgemm_weight_id *id)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.name = name;
    desc.dtype = AMXGEMM_F32;
    desc.layout = AMXGEMM_NK;
    desc.n = mib * ROWS_PER_MIB;
    desc.k = K;
    float *data = map_zeroes(mib * MIB);
    desc.data = data;
    amxgemm_status status = amxgemm_register(client, &desc, id);
    munmap(data, mib * MIB);
    return status;
}

void fill_with_weights(amxgemm_client *client)
{
    for (int64_t mib = limit_mib() / 8; mib > 0; mib /= 2) {
        amxgemm_status status;
        while ((status = try_weight(client, NULL, mib, &(amxgemm_weight_id){0})) == AMXGEMM_OK)
            continue;
        assert_fails(status, LIMIT, "");
    }
}

amxgemm_op op_on(amxgemm_weight_id weight, int64_t m, const float *a, float *c)
{
    amxgemm_op op = amxgemm_op_init();
    op.weight = weight;
    op.m = m;
    op.a = a;
    op.c = c;
    op.a_dtype = op.c_dtype = AMXGEMM_F32;
    return op;
}
