/* A fixture whose daemon has a state folder, and ways to look into that. */
#ifndef SERVICE_STATE_FOLDER_H
#define SERVICE_STATE_FOLDER_H

#include "tests/faults/faults.h"
#include "tests/service/harness/service.h"

#include <glob.h>

int state_set_up(void **state);
int state_set_up_managed(void **state);

#define STATE_TEST(test) cmocka_unit_test_setup_teardown(test, state_set_up, service_tear_down)

/* With a descriptor store too. */
#define MANAGED_STATE_TEST(test)                                                                   \
    {                                                                                              \
#test " (managed)", test, state_set_up_managed, service_tear_down, NULL                    \
    }

const char *state_path(void);

/* The paths in it that match, in the order of their writing, for the caller to globfree. */
glob_t state_files(const char *pattern);
int state_count(const char *pattern);
void state_delete(const char *pattern);

/* As a reboot does: kills the daemon, empties any descriptor store, and starts the next. */
void state_reboot(struct service *service);

/* Returns once all that was kept has been checked. */
void state_await_checks(const struct service *service);

/* Restarts the daemon, and starts all later ones, under tests/faults. */
struct faults *state_inject_faults(struct service *service);

#endif
