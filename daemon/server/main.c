/* amxgemmd: settles on its NUMA nodes, builds the engine there, and serves until told to stop. */
#include "daemon/platform/amx.h"
#include "daemon/platform/log.h"
#include "daemon/platform/rlimits.h"
#include "daemon/server/options.h"
#include "daemon/server/server.h"
#include "daemon/store/budget.h"
#include "daemon/store/residence.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    OTHER_THREADS = 3, /* beside the loop and the pool's helpers: the dispatcher, reaper and log */
    STATE_THREADS = 3  /* and for a state folder */
};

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

    engine->cpu = cpu_detect();
    enum isa best = isa_best(engine->cpu.features);
    if (engine->isa > best && options->isa_is_forced)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "--isa %s: this CPU lacks it; its best is %s",
                    isa_name(engine->isa), isa_name(best));
    engine->isa = smaller(engine->isa, best);
    return true;
}

/* Lowers the number of workers to what can start, starts the log's thread, and gives the warnings
 * that have waited for it. */
static bool fit_threads(struct placement *placement, const struct options *options,
                        const struct failure *amx, struct failure *failure)
{
    int wanted = placement->threads;
    int others = OTHER_THREADS + (options->state_path ? STATE_THREADS : 0);
    int possible = rlimits_count_threads(wanted - 1 + others) + 1 - others;
    if (possible < 1 || !log_start())
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "cannot start %d threads; raise ulimit -u or -v, or the cgroup's pids.max",
                    others);

    placement_assign_workers(placement, possible);
    if (placement->threads < wanted)
        log_line("warning: only %d of %d workers can start; raise ulimit -u or -v, or the cgroup's "
                 "pids.max",
                 placement->threads, wanted);
    if (amx->status != AMXGEMM_OK && amx_is_advertised())
        log_line("warning: not using AMX: %s", amx->message);
    if (id_set_count(&placement->memoryless_nodes) > 0)
        log_line("warning: NUMA node %s has no memory within the cpuset, and gets no weights",
                 id_set_format(&placement->memoryless_nodes).text);
    if (placement->bind_errno)
        log_line("warning: memory is not bound to NUMA node %s: set_mempolicy: %s",
                 id_set_format(&placement->nodes).text, strerror(placement->bind_errno));
    long cpu_seconds =
        rlimits_stop_before_cpu_limit((options->drain_seconds + 1L) * (placement->threads + 1));
    if (cpu_seconds > 0)
        log_line("warning: will stop after %ld s of CPU time, to stay within ulimit -t",
                 cpu_seconds);
    return true;
}

/* Builds the engine to suit the memory, and serves within what that leaves. */
static bool run_within(struct memory *memory, struct server_config config,
                       struct engine_settings settings, struct failure *failure)
{
    settings.workspace_bytes = budget_workspace_bytes(memory_tightest(memory)->bytes);
    settings.home_of = config.placement->home_of;
    config.reaper = reaper_create();
    config.pool = config.reaper ? placement_create_pool(config.placement) : NULL;
    config.engine = config.pool ? engine_create(&settings, pool_threads(config.pool)) : NULL;
    if (!config.engine)
        failure_from_errno(failure, "start its workers");

    struct budget budget;
    budget_init(&budget, memory, config.reaper,
                engine_max_resident_bytes(&settings, config.placement->threads) +
                    dispatcher_bytes(config.placement->threads) +
                    page_state_copy_bytes(memory_tightest(memory)->bytes, config.notifier));
    limits_complete(&config.limits, &budget);
    if (config.engine && budget_most_weight_bytes(&budget) == 0)
        log_line("warning: %s, %" PRId64 " MiB, has no room for weights",
                 memory_tightest(memory)->name, budget.bytes / MIB);

    bool served = config.engine && server_run(&config, failure);
    engine_destroy(config.engine);
    pool_destroy(config.pool);
    reaper_destroy(config.reaper);
    return served;
}

static bool serve(const struct options *options, const struct placement *placement,
                  struct inheritance *inheritance, const struct failure *amx,
                  struct failure *failure)
{
    signal(SIGCHLD, SIG_IGN); /* any that we have from now on are a container's orphans */
    struct notifier notifier;
    if (!notifier_open(&notifier, failure))
        return false;
    char default_path[sizeof WIRE_SOCKET_FORMAT + 16];
    snprintf(default_path, sizeof default_path, WIRE_SOCKET_FORMAT, placement->homes->node);
    const bool spans = options->placement.spans_all || id_set_count(&options->placement.nodes) > 1;
    struct listener_settings socket = options->socket;
    if (!socket.path) {
        socket.path = spans ? WIRE_SPANNING_SOCKET : default_path;
        /* If this fails, so will bind, with the reason. The socket's own mode controls access. */
        if (inheritance->listener < 0 && mkdir(WIRE_SOCKET_DIRECTORY, 0755) == 0)
            chmod(WIRE_SOCKET_DIRECTORY, 0755);
    }

    const struct server_config config = {
        .socket = socket,
        .state_path = options->state_path,
        .inheritance = inheritance,
        .notifier = notifier.socket >= 0 ? &notifier : NULL,
        .placement = placement,
        .amx = amx,
        .limits = options->limits,
        .compression = options->compression,
        .drain_seconds = options->drain_seconds,
        .grace_seconds = options->grace_seconds,
    };
    struct memory memory;
    memory_open(&memory, "", placement->bind_errno == 0 ? &placement->nodes : NULL);
    bool served = run_within(&memory, config, options->engine, failure);
    memory_close(&memory);
    notifier_close(&notifier);
    return served;
}

/* EX_CONFIG tells the service's unit to give up, which empties the descriptor store. If that holds
 * anything, a daemon has run here before, and the node is only a mistake in the options. */
static int report_failure(const struct options *options, const struct inheritance *inheritance,
                          const struct failure *failure)
{
    log_line("%s", failure->message);
    if (inheritance->count > 0 || !placement_is_impossible(&options->placement, ""))
        return EXIT_FAILURE;
    if (inheritance->listener >= 0)
        listener_shut_for_good(inheritance->listener, failure);
    return EX_CONFIG;
}

static void exit_at_once(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* As a container's first process, we get no signal that has no handler, and the loop sets its own
 * only once it has started. */
static void act_as_init(void)
{
    signal(SIGTERM, exit_at_once);
    signal(SIGINT, exit_at_once);
}

int main(int argc, char **argv)
{
    if (getpid() == 1)
        act_as_init();
    signal(SIGPIPE, SIG_IGN); /* the log's reader may go away */
    rlimits_prepare();
    struct options options = options_parse(argc, argv);

    struct failure failure;
    struct failure amx;
    static struct placement placement; /* too large for a small ulimit -s */
    struct inheritance inheritance;
    bool served = inheritance_receive(&inheritance, &failure) &&
                  choose_isa(&options, &amx, &failure) &&
                  placement_apply(&placement, &options.placement, &failure) &&
                  fit_threads(&placement, &options, &amx, &failure) &&
                  serve(&options, &placement, &inheritance, &amx, &failure);
    int status = served ? EXIT_SUCCESS : report_failure(&options, &inheritance, &failure);
    inheritance_clear(&inheritance);
    free(options.limits.shares);
    log_flush();
    return status;
}
