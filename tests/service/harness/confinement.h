/* A daemon in a small memory cgroup, and ways for a client to fill that. */
#ifndef SERVICE_CONFINEMENT_H
#define SERVICE_CONFINEMENT_H

#include "tests/service/harness/service.h"

#define MIB (INT64_C(1) << 20)

enum {
    K = 1024, /* with f32, so that 256 channels or rows take a MiB */
    ROWS_PER_MIB = 256
};

#define CONFINED_TEST(test)                                                                        \
    cmocka_unit_test_setup_teardown(test, service_set_up_managed, confined_tear_down)

int confined_tear_down(void **state);

/* The cgroup's: $BUDGET_MIB, or for speed, 256. */
int64_t limit_mib(void);

bool write_number(const char *folder, const char *name, int64_t number);

/* Restarts the daemon in a new cgroup, or skips the test. */
void confine(struct service *service);
void join_group(void);

/* Acts in a child, inside the cgroup or not, and checks that the daemon still serves. */
void run_client(struct service *service, void (*act)(const struct daemon *), bool is_inside);

/* They take no memory until they are written. */
float *map_zeroes(int64_t bytes);

/* All of these are f32, with rows of K. */
amxgemm_status try_weight(amxgemm_client *client, const char *name, int64_t mib,
                          amxgemm_weight_id *id);
void fill_with_weights(amxgemm_client *client);
amxgemm_op op_on(amxgemm_weight_id weight, int64_t m, const float *a, float *c);

#endif
