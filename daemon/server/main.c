/* amxgemmd: settles on a NUMA node, builds the engine there, and serves until told to stop. */
#include "daemon/platform/amx.h"
#include "daemon/platform/log.h"
#include "daemon/server/options.h"
#include "daemon/server/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Every client is a descriptor, and the usual soft limit of 1,024 exists only for select(). */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Lowers the instruction set to what this process can run, which is an error if it was forced.
 * `amx` receives a sentence on the state of AMX. */
static bool choose_isa(struct options *options, struct failure *amx, struct failure *failure)
{
    struct engine_settings *engine = &options->engine;
    if (engine->isa < ISA_AMX)
        failure_set(amx, AMXGEMM_OK, "turned off by --isa %s", isa_name(engine->isa));
    else if (amx_enable(options->isa_is_forced, amx))
        failure_set(amx, AMXGEMM_OK, "in use");
    else if (options->isa_is_forced)
        return FAIL(failure, amx->status, "--isa amx: %s", amx->message);
    else if (amx_is_advertised())
        log_line("warning: not using AMX: %s", amx->message);

    engine->cpu = cpu_detect();
    enum isa best = isa_best(engine->cpu.features);
    if (engine->isa > best && options->isa_is_forced)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "--isa %s: this CPU lacks it; its best is %s",
                    isa_name(engine->isa), isa_name(best));
    engine->isa = smaller(engine->isa, best);
    return true;
}

static bool settle(struct placement *placement, const struct options *options,
                   struct failure *failure)
{
    if (!placement_apply(placement, &options->placement, failure))
        return false;
    if (placement->bind_errno)
        log_line("warning: memory is not bound to NUMA node %d: set_mempolicy: %s", placement->node,
                 strerror(placement->bind_errno));
    return true;
}

static bool serve(const struct options *options, const struct placement *placement,
                  struct inheritance *inheritance, const struct failure *amx,
                  struct failure *failure)
{
    struct notifier notifier;
    if (!notifier_open(&notifier, failure))
        return false;
    char default_path[sizeof WIRE_SOCKET_FORMAT + 16];
    snprintf(default_path, sizeof default_path, WIRE_SOCKET_FORMAT, placement->node);
    if (!options->socket_path && inheritance->listener < 0)
        mkdir(WIRE_SOCKET_DIRECTORY, 0755); /* if this fails, so will bind, with the reason */

    struct server_config config = {
        .socket_path = options->socket_path ? options->socket_path : default_path,
        .inheritance = inheritance,
        .notifier = notifier.socket >= 0 ? &notifier : NULL,
        .placement = placement,
        .amx = amx,
        .limits = options->limits,
        .compression = options->compression,
        .drain_seconds = options->drain_seconds,
        .grace_seconds = options->grace_seconds,
    };
    limits_complete(&config.limits, placement->memory_bytes);
    config.reaper = reaper_create();
    config.pool = config.reaper ? placement_create_pool(placement) : NULL;
    config.engine = config.pool ? engine_create(config.pool, &options->engine) : NULL;
    if (!config.engine)
        failure_from_errno(failure, "start its workers");

    bool served = config.engine && server_run(&config, failure);
    engine_destroy(config.engine);
    pool_destroy(config.pool);
    reaper_destroy(config.reaper);
    return served;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    signal(SIGPIPE, SIG_IGN); /* the log's reader may go away */
    raise_descriptor_limit();

    struct failure failure;
    struct failure amx;
    struct placement placement;
    struct inheritance inheritance;
    bool served = inheritance_receive(&inheritance, &failure) &&
                  choose_isa(&options, &amx, &failure) && settle(&placement, &options, &failure) &&
                  serve(&options, &placement, &inheritance, &amx, &failure);
    inheritance_clear(&inheritance);
    free(options.limits.shares);
    if (!served)
        log_line("%s", failure.message);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
