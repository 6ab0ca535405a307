/* Starts a worker's process, which is a peer library or a client of the daemon, and talks to it. */
#include "bench/harness/remote.h"

#include "bench/harness/die.h"
#include "bench/harness/process.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void configure(const struct peer_setting *setting, const char *isa)
{
    char count[16];
    snprintf(count, sizeof count, "%d", setting->threads);
    setenv("OMP_NUM_THREADS", count, 1);
    setenv("OMP_WAIT_POLICY", setting->spins ? "active" : "passive", 1);
    if (id_set_count(&setting->cpus) > 0) {
        process_move_to(&setting->cpus);
        setenv("OMP_PLACES", "cores", 1);
        setenv("OMP_PROC_BIND", "true", 1);
    } else {
        setenv("OMP_PROC_BIND", "false", 1);
    }
    setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 1); /* for its scratch memory too */
    if (strcmp(isa, "auto") != 0)
        setenv("ONEDNN_MAX_CPU_ISA",
               strcmp(isa, "portable") == 0 ? "SSE41"
               : strcmp(isa, "avx2") == 0   ? "AVX2"
               : strcmp(isa, "avx512") == 0 ? "AVX512_CORE_BF16"
                                            : "ALL",
               1);
}

struct remote remote_fork(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        die("cannot create a socket pair: %m");
    struct remote remote = {.process = process_fork(), .socket = ends[0]};
    if (remote.process == 0)
        dup2(ends[1], STDIN_FILENO);
    close(ends[1]);
    return remote;
}

struct remote remote_start(const struct bench *bench, const char *program,
                           const struct peer_setting *setting)
{
    struct remote remote = remote_fork();
    if (remote.process == 0) {
        configure(setting, bench->isa_flag);
        process_execute(bench->build, (const char *[]){program, NULL});
    }
    return remote;
}

struct remote remote_start_onednn(const struct bench *bench, const struct peer_setting *setting)
{
    return remote_start(bench, PEER_ONEDNN, setting);
}

void remote_stop(const struct remote *remote)
{
    close(remote->socket);
    process_end(remote->process, SIGKILL);
}

void remote_send(const struct remote *remote, struct worker_request request)
{
    kill(remote->process, SIGCONT);
    if (send(remote->socket, &request, sizeof request, MSG_NOSIGNAL) < 0)
        die("cannot reach process %d: %m", remote->process);
}

bool remote_has_replied(const struct remote *remote)
{
    return poll(&(struct pollfd){.fd = remote->socket, .events = POLLIN}, 1, 0) > 0;
}

struct worker_reply remote_receive(const struct remote *remote)
{
    struct worker_reply reply;
    if (recv(remote->socket, &reply, sizeof reply, 0) != sizeof reply)
        die("process %d has died", remote->process);
    kill(remote->process, SIGSTOP);
    waitpid(remote->process, NULL, WUNTRACED);
    return reply;
}

struct worker_reply remote_ask(const struct remote *remote, struct worker_request request)
{
    remote_send(remote, request);
    return remote_receive(remote);
}

struct worker_reply remote_prepare(const struct remote *remote, const struct workload *workload)
{
    struct worker_request request = {.kind = WORKER_PREPARE, .model = model_of(*workload, 1)};
    return remote_ask(remote, request);
}

double remote_time(void *remote)
{
    return remote_ask(remote, (struct worker_request){.kind = WORKER_TIME}).seconds;
}

bool remote_check(const struct remote *remote)
{
    return remote_ask(remote, (struct worker_request){.kind = WORKER_CHECK}).ok;
}

struct client {
    struct service service;
    amxgemm_weight_id ids[MODEL_MAX_WEIGHTS];
};

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct client *client = context;
    for (int i = 0; i < model->weights; i++)
        client->ids[i] = service_find_weight(&client->service, i);
    struct workload envelope = model_envelope(model);
    service_share_operands(&client->service, &envelope);
    snprintf(implementation, WORKER_TEXT_BYTES, "amxgemm_matmul");
    return client->service.op.c;
}

static void multiply(void *context, int weight)
{
    struct client *client = context;
    client->service.op.weight = client->ids[weight];
    service_multiply(&client->service);
}

struct remote remote_start_client(const struct service *service)
{
    struct remote remote = remote_fork();
    if (remote.process == 0) {
        struct client client = {.service = service_join(service, AMXGEMM_TRANSPORT_AUTO)};
        worker_serve(&(struct worker){"amxgemmd", prepare, multiply, &client});
        _exit(EXIT_SUCCESS);
    }
    return remote;
}
