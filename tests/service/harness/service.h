/* The fixture: for each test, a daemon of its own and a client of it. */
#ifndef SERVICE_SERVICE_H
#define SERVICE_SERVICE_H

#include "tests/service/harness/child.h"
#include "tests/service/harness/daemon.h"
#include "tests/service/harness/outcome.h"
#include "tests/service/harness/patience.h"
#include "tests/service/harness/problem.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

struct service {
    struct daemon_setup setup;
    struct daemon daemon;
    amxgemm_client *client;
    struct random random;
};

/* The initial state may point to a struct daemon_setup. A test that hangs is ended by SIGALRM. */
int service_set_up(void **state);
int service_tear_down(void **state);

#define SERVICE_TEST(test) cmocka_unit_test_setup_teardown(test, service_set_up, service_tear_down)

/* The same under a service manager, which is setup.manager. */
int service_set_up_managed(void **state);

#define MANAGED_TEST(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, service_set_up_managed, service_tear_down)

/* Ends the daemon, if it is still there, with SIGKILL or SIGTERM, and starts the next as the setup
 * now is. The client is left to notice. */
void service_revive(struct service *service, int signal);

/* Has later daemons listen where this one does, as those under a manager always do. */
void service_fix_socket(struct service *service);

/* Replaces both the daemon and the client. */
void service_restart(struct service *service, struct daemon_setup setup);

/* The daemon's descriptors, once it has closed those that came with the client's last call. */
int service_count_descriptors(const struct service *service);

/* Of the one memfd that holds this process's blocks; zeroes if it has none. */
struct stat measure_backing(void);

/* A small f32 problem in ordinary memory, of this shape. */
enum {
    SMALL_M = 5,
    SMALL_K = 24,
    SMALL_N = 40
};
struct problem service_small_problem(struct service *service);

/* The same, with a weight of this name. */
struct problem service_named_problem(struct service *service, const char *name, struct types types,
                                     struct shape shape);

static const struct shape small_shape = {SMALL_M, SMALL_K, SMALL_N};

/* Runs the problem from its old C, and checks the result. */
void assert_solves(amxgemm_client *client, const struct problem *problem);

/* The client can still register a weight and multiply by it. */
void assert_serves(amxgemm_client *client);

#endif
