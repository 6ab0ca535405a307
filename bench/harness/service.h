/* Our side: a private daemon, and a client of it. */
#ifndef BENCH_HARNESS_SERVICE_H
#define BENCH_HARNESS_SERVICE_H

#include "bench/bench.h"
#include "bench/harness/workload.h"
#include "tests/manager/manager.h"

#include <sys/types.h>

struct service {
    pid_t process;
    char directory[32], socket_path[48];
    struct manager *manager; /* NULL if there is none */
    amxgemm_client *client;

    struct workload workload; /* the one prepared */
    amxgemm_op op;
};

void service_start(struct service *service, const struct bench *bench);
void service_stop(struct service *service);

/* Starts a daemon with one more option, unless that is NULL. */
void service_start_with(struct service *service, const struct bench *bench, const char *option);

/* Starts a daemon of one thread, which stays on this core. */
void service_start_on(struct service *service, const struct bench *bench,
                      const struct id_set *core);

/* Starts a daemon under a stand-in for systemd; and the next, when that one has ended. */
void service_start_managed(struct service *service, const struct bench *bench);
void service_relaunch(struct service *service, const struct bench *bench);

/* Another client of the same daemon. */
struct service service_join(const struct service *service, amxgemm_transport transport);

/* Requires that such a client's last result be right, and disconnects it. */
void service_leave(struct service *service);

/* Registers a model's weights, for any client to find by their numbers. */
void service_load(const struct service *service, const struct model *model);
amxgemm_weight_id service_find_weight(const struct service *service, int weight);

amxgemm_weight_desc service_describe_weight(const struct workload *workload, const void *data);

/* Puts the op's A and C in shared memory. */
void service_share_operands(struct service *service, const struct workload *workload);

/* Does that, and registers the workload's weight under a fixed name. */
void service_prepare(struct service *service, const struct workload *workload);

/* Multiplies once, from submission to result. `service` is a struct service. */
void service_multiply(void *service);

#endif
