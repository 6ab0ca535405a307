/* Uses the daemon just as any client would. */
#include "bench/harness/service.h"

#include "bench/harness/die.h"
#include "bench/harness/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct text {
    char letters[24];
};

static struct text spell(const char *prefix, int number)
{
    struct text text;
    snprintf(text.letters, sizeof text.letters, "%s%d", prefix, number);
    return text;
}

static void choose_socket(struct service *service)
{
    *service = (struct service){.directory = "/tmp/amxgemm-bench-XXXXXX"};
    if (!mkdtemp(service->directory))
        die("cannot create a folder in /tmp: %m");
    snprintf(service->socket_path, sizeof service->socket_path, "%s/socket", service->directory);
}

/* `option` is one more for the daemon, or NULL. */
static void launch(struct service *service, const struct bench *bench, int threads,
                   const char *option)
{
    struct text count = spell("", threads);
    char compress[sizeof "--compress=auto"];
    const char *extras[2] = {option, NULL}; /* the first NULL ends the command line */
    if (bench->compress) {
        snprintf(compress, sizeof compress, "--compress=%s", bench->compress);
        extras[option ? 1 : 0] = compress;
    }
    service->process = process_fork();
    if (service->process == 0) {
        if (service->manager)
            manager_bequeath(service->manager);
        process_execute(bench->build,
                        (const char *[]){"amxgemmd", "--socket", service->socket_path, "--threads",
                                         count.letters, "--isa", bench->isa_flag, "--backend",
                                         backend_name(bench->backend), extras[0], extras[1], NULL});
    }
    if (!service->client)
        MUST(amxgemm_connect(service->socket_path, NULL, &service->client));
}

void service_start_with(struct service *service, const struct bench *bench, const char *option)
{
    choose_socket(service);
    launch(service, bench, bench->threads, option);
}

void service_start(struct service *service, const struct bench *bench)
{
    service_start_with(service, bench, NULL);
}

void service_start_on(struct service *service, const struct bench *bench, const struct id_set *core)
{
    struct text option = spell("--cpus=", id_set_next(core, 0));
    choose_socket(service);
    launch(service, bench, 1, option.letters);
}

void service_start_managed(struct service *service, const struct bench *bench)
{
    choose_socket(service);
    service->manager = manager_create(service->socket_path);
    if (!service->manager)
        die("cannot listen on %s: %m", service->socket_path);
    service_relaunch(service, bench);
}

void service_relaunch(struct service *service, const struct bench *bench)
{
    manager_hear(service->manager);
    launch(service, bench, bench->threads, NULL);
}

void service_stop(struct service *service)
{
    amxgemm_disconnect(service->client);
    process_end(service->process, SIGTERM);
    manager_destroy(service->manager);
    unlink(service->socket_path);
    rmdir(service->directory);
}

struct service service_join(const struct service *service, amxgemm_transport transport)
{
    amxgemm_options options = amxgemm_options_init();
    options.transport = transport;
    struct service joined = {0};
    MUST(amxgemm_connect(service->socket_path, &options, &joined.client));
    return joined;
}

void service_leave(struct service *service)
{
    workload_require_right(&service->workload, service->op.c);
    amxgemm_disconnect(service->client);
}

amxgemm_weight_desc service_describe_weight(const struct workload *workload, const void *data)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.name = "bench";
    desc.data = data;
    desc.n = workload->n;
    desc.k = workload->k;
    desc.dtype = workload->w;
    desc.store_as = workload->store_as;
    desc.group_size = workload->store_as ? WORKLOAD_GROUP_SIZE : 0;
    return desc;
}

static struct text name_weight(int weight)
{
    return spell("bench.", weight);
}

void service_load(const struct service *service, const struct model *model)
{
    struct workload envelope = model_envelope(model);
    struct mapping source = workload_create_w(&envelope);
    for (int i = 0; i < model->weights; i++) {
        struct workload step = model_step(model, i);
        struct text name = name_weight(i);
        amxgemm_weight_desc desc =
            service_describe_weight(&step, model_find_weight(model, &source, i));
        desc.name = name.letters;
        MUST(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}));
    }
    mapping_close(&source);
}

amxgemm_weight_id service_find_weight(const struct service *service, int weight)
{
    struct text name = name_weight(weight);
    amxgemm_weight_info info = amxgemm_weight_info_init();
    MUST(amxgemm_lookup(service->client, name.letters, &info));
    return info.id;
}

static void switch_weight(struct service *service, const struct workload *workload)
{
    if (service->op.weight)
        MUST(amxgemm_unregister(service->client, service->op.weight));
    struct mapping plain = workload_create_w(workload);
    amxgemm_weight_desc desc = service_describe_weight(workload, plain.base);
    MUST(amxgemm_register(service->client, &desc, &service->op.weight));
    mapping_close(&plain);
}

void service_share_operands(struct service *service, const struct workload *workload)
{
    void *a;
    void *c;
    MUST(amxgemm_free(service->client, (void *)service->op.a));
    MUST(amxgemm_free(service->client, service->op.c));
    MUST(amxgemm_alloc(service->client, workload_a_bytes(workload), &a));
    MUST(amxgemm_alloc(service->client, workload_c_bytes(workload), &c));
    workload_fill_a(workload, a);
    memset(c, 0xFF, workload_c_bytes(workload));

    amxgemm_op op = amxgemm_op_init();
    op.weight = service->op.weight;
    op.m = workload->m;
    op.a = a;
    op.a_dtype = workload->a;
    op.c = c;
    op.c_dtype = workload->c;
    if (workload->padded) { /* otherwise 0, which suits every weight of a model */
        op.lda = workload_lda(workload);
        op.ldc = workload_ldc(workload);
    }
    service->op = op;
}

void service_prepare(struct service *service, const struct workload *workload)
{
    if (!workload_shares_weight(workload, &service->workload))
        switch_weight(service, workload);
    service->workload = *workload;
    service_share_operands(service, workload);
}

void service_multiply(void *service)
{
    const struct service *self = service;
    MUST(amxgemm_matmul(self->client, &self->op));
}
