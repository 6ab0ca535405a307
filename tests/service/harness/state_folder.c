/* The folder is one of the test's scratch paths. */
#include "tests/service/harness/state_folder.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>

static struct path folder, orders;

static int add_folder(void **state)
{
    struct service *service = *state;
    folder = scratch_path();
    service->setup = daemon_setup_with(service->setup, "--state-dir", folder.text);
    service_restart(service, service->setup);
    return 0;
}

int state_set_up(void **state)
{
    service_set_up(state);
    service_fix_socket(*state);
    return add_folder(state);
}

int state_set_up_managed(void **state)
{
    service_set_up_managed(state);
    return add_folder(state);
}

const char *state_path(void)
{
    return folder.text;
}

glob_t state_files(const char *pattern)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder.text, pattern);
    glob_t files = {0};
    glob(path, 0, NULL, &files);
    return files;
}

int state_count(const char *pattern)
{
    glob_t files = state_files(pattern);
    int count = (int)files.gl_pathc;
    globfree(&files);
    return count;
}

void state_delete(const char *pattern)
{
    glob_t files = state_files(pattern);
    for (size_t i = 0; i < files.gl_pathc; i++)
        require(unlink(files.gl_pathv[i]) == 0);
    globfree(&files);
}

void state_reboot(struct service *service)
{
    if (service->daemon.pid)
        daemon_kill(&service->daemon);
    struct manager *manager = service->setup.manager;
    if (manager) {
        manager_hear(manager);
        while (manager->notices.stored > 0)
            close(manager->stored[--manager->notices.stored].descriptor);
        while (manager->notices.others > 0)
            close(manager->others[--manager->notices.others].descriptor);
    }
    service_revive(service, SIGKILL);
}

void state_await_checks(const struct service *service)
{
    assert_eventually(daemon_figure(&service->daemon, "unchecked_weights") == 0);
}

static void preload_faults(void)
{
    char library[PATH_MAX];
    snprintf(library, sizeof library, "%s/tests/faults.so", daemon_build_folder());
    setenv("LD_PRELOAD", library, 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    setenv("FAULTS_FILE", orders.text, 1);
}

struct faults *state_inject_faults(struct service *service)
{
    orders = scratch_path();
    int file = open(orders.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0 && ftruncate(file, sizeof(struct faults)) == 0);
    struct faults *faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(faults != MAP_FAILED);
    close(file);
    service->setup.before_exec = preload_faults;
    service_revive(service, SIGTERM);
    return faults;
}
