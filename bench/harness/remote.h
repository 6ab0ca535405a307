/* A worker's process, as the benchmark sees it. It is stopped except while it answers a request. */
#ifndef BENCH_HARNESS_REMOTE_H
#define BENCH_HARNESS_REMOTE_H

#include "bench/bench.h"
#include "bench/harness/service.h"
#include "bench/harness/worker.h"

#include <sys/types.h>

#define PEER_ONEDNN "bench/onednn_peer"

struct remote {
    pid_t process;
    int socket;
};

/* How a library's threads run. */
struct peer_setting {
    int threads;
    bool spins;         /* when waiting; otherwise they sleep */
    struct id_set cpus; /* each is bound to a core among these; to none if the set is empty */
};

/* As fork: `process` is 0 in the child, whose standard input is the other end of the socket. */
struct remote remote_fork(void);

/* `program` is relative to the build folder. oneDNN is held to the daemon's instruction set, unless
 * that is "auto". */
struct remote remote_start(const struct bench *bench, const char *program,
                           const struct peer_setting *setting);
struct remote remote_start_onednn(const struct bench *bench, const struct peer_setting *setting);

void remote_stop(const struct remote *remote);

void remote_send(const struct remote *remote, struct worker_request request);
bool remote_has_replied(const struct remote *remote);
struct worker_reply remote_receive(const struct remote *remote);

/* Sends and receives. */
struct worker_reply remote_ask(const struct remote *remote, struct worker_request request);

/* Asks it to prepare a model of one weight. */
struct worker_reply remote_prepare(const struct remote *remote, const struct workload *workload);

/* The seconds of one call. `remote` is a struct remote. */
double remote_time(void *remote);

/* Whether its last result is right. */
bool remote_check(const struct remote *remote);

/* It can run the model that service_load has registered. */
struct remote remote_start_client(const struct service *service);

#endif
