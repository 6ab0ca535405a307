/* Loaders replace and drop models while clients use them, and loaders and the daemon are killed at
 * random. No client may see a mixed, partial or outdated model, and nothing may be left over.
 *
 * $KILLS is the number of kills in each test, and $SEED chooses them. */
#include "tests/service/harness/series.h"
#include "tests/service/harness/state_folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum {
    DEFAULT_KILLS = 12,
    LOADERS = 4,
    CLIENTS = 4,
    BURST = 6, /* of lists, so that a ring is awake and admits some while the loop publishes */
    LONGEST_WAIT_US = 30000, /* before a kill; about as long as a load */
    ABSENT = EDITIONS,       /* what a drop leaves, where a load leaves an edition */
    EXIT_CUT_OFF = 3
};

/* They have the same editions, and so share content. Only the second is ever dropped. */
static const char *const models[] = {"lasting", "fleeting"};

/* What one model may be. A change is a load or a drop, and times are ticks of world.clock. Changes
 * that overlap may take effect in any order. But one that ended before an acknowledged one began
 * has been superseded, and if all that lead to an edition have, then seeing it means a loss. */
struct history {
    _Atomic int64_t horizon; /* when the latest acknowledged change began */
    _Atomic int64_t running[EDITIONS + 1], last_end[EDITIONS + 1];
};

/* In memory that all the processes share. */
static struct world {
    struct history histories[COUNT(models)];
    _Atomic int64_t clock;
    _Atomic int64_t era; /* odd from just before a daemon's end until the next one listens */
    _Atomic int64_t checks, superseded_checks, failures;
    atomic_bool should_stop;
} * world;

static bool daemon_has_lasted_since(int64_t era)
{
    return era % 2 == 0 && era == world->era;
}

/* `horizon` is from before the model was looked at. */
static bool may_be_current(size_t model, int edition, int64_t horizon)
{
    const struct history *history = &world->histories[model];
    return history->running[edition] > 0 || history->last_end[edition] > horizon;
}

static void assert_current(size_t model, int edition, int64_t horizon)
{
    if (!may_be_current(model, edition, horizon))
        fail_with("an acknowledged change is lost: %s is edition %d, where %d is none",
                  models[model], edition, ABSENT);
}

static bool is_cut_off(amxgemm_status status)
{
    return status == AMXGEMM_ERR_INTERRUPTED || status == AMXGEMM_ERR_UNAVAILABLE;
}

/* ---- Clients -------------------------------------------------------------------------------- */

/* Fails the test unless the calls since `era` succeeded or lost their daemon; and returns which. */
static bool settle(amxgemm_status status, int64_t era)
{
    if (is_cut_off(status) && !daemon_has_lasted_since(era))
        world->failures++;
    else
        assert_ok(status);
    return status == AMXGEMM_OK;
}

/* An open version, and what it proved to be. */
struct opened {
    amxgemm_model *handle;
    size_t model;
    int edition;
};

/* The handle is NULL if the model is absent, or the daemon was lost. */
static struct opened open_and_check(amxgemm_client *client, size_t model)
{
    int64_t era = world->era;
    int64_t horizon = world->histories[model].horizon;
    struct opened opened = {.model = model, .edition = ABSENT};
    amxgemm_status status = amxgemm_model_open(client, models[model], 0, &opened.handle);
    if (status == AMXGEMM_ERR_NOT_FOUND ||
        (settle(status, era) &&
         settle(series_check_version(client, opened.handle, &opened.edition), era))) {
        assert_current(model, opened.edition, horizon);
        world->checks++;
        return opened;
    }
    amxgemm_model_close(opened.handle);
    return (struct opened){0};
}

static void check_again(amxgemm_client *client, const struct opened *opened)
{
    int64_t era = world->era;
    int64_t horizon = world->histories[opened->model].horizon;
    int edition;
    if (!settle(series_check_version(client, opened->handle, &edition), era))
        return;
    assert_int_equal(edition, opened->edition);
    world->checks++;
    world->superseded_checks += !may_be_current(opened->model, edition, horizon);
}

static void check_flat(amxgemm_client *client, const amxgemm_weight_id *ids)
{
    int64_t era = world->era;
    int64_t horizon = world->histories[0].horizon;
    int edition;
    if (!settle(series_check_weights(client, ids, &edition), era))
        return;
    assert_current(0, edition, horizon);
    world->checks++;
}

/* It keeps each version for a while, and the flat names' IDs for good. */
static pid_t spawn_client(const struct service *service, const amxgemm_weight_id *ids, int number)
{
    pid_t child = child_fork();
    if (child != 0)
        return child;
    struct random random = random_seeded(number);
    amxgemm_client *client = daemon_connect_by(
        &service->daemon, number % 2 ? AMXGEMM_TRANSPORT_RING : AMXGEMM_TRANSPORT_SOCKET);
    while (!world->should_stop) {
        struct opened opened = open_and_check(client, random_below(&random, COUNT(models)));
        for (int64_t turns = random_size(&random, 12); turns > 0; turns--) {
            if (opened.handle)
                check_again(client, &opened);
            for (int i = 0; i < BURST; i++)
                check_flat(client, ids);
            usleep(random_below(&random, 2000)); /* which leaves the loaders some time */
        }
        amxgemm_model_close(opened.handle);
    }
    raise(SIGSTOP); /* still connected, and holding nothing */
    _exit(0);
}

/* ---- Loaders -------------------------------------------------------------------------------- */

/* A process that makes one change, and exits with 0 if that was acknowledged. */
struct loader {
    pid_t pid;
    bool is_ctl;
    size_t model;
    int edition;
    int64_t start, era;
    int signal; /* that it has been sent, or 0 */
};

struct trial {
    struct service *service;
    struct random random;
    struct path checkpoints[EDITIONS];
    amxgemm_weight_id flat_ids[SERIES_COMMON_WEIGHTS];
    struct loader loaders[LOADERS];
    int acknowledged, loader_kills, daemon_kills;
};

static _Noreturn void change_by_ctl(const struct trial *trial, const struct loader *loader)
{
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s/amxgemmctl", daemon_build_folder());
    int log = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(log, STDOUT_FILENO);
    execl(program, program, "--socket", trial->service->setup.socket, "load",
          trial->checkpoints[loader->edition].text, "--name", models[loader->model], "--replace",
          NULL);
    fail_with("cannot run %s: %m", program);
}

static _Noreturn void change_by_library(const struct trial *trial, const struct loader *loader)
{
    const char *name = models[loader->model];
    amxgemm_client *client;
    amxgemm_status status = amxgemm_connect(trial->service->setup.socket, NULL, &client);
    if (status == AMXGEMM_OK)
        status = loader->edition == ABSENT ? amxgemm_model_drop(client, name)
                                           : series_publish(client, name, loader->edition);
    if (is_cut_off(status))
        _exit(EXIT_CUT_OFF);
    if (status != AMXGEMM_ERR_NOT_FOUND || loader->edition != ABSENT)
        assert_ok(status);
    _exit(0);
}

static void start_loader(struct trial *trial, struct loader *loader)
{
    struct random *random = &trial->random;
    *loader = (struct loader){
        .is_ctl = (loader - trial->loaders) % 2,
        .model = random_below(random, COUNT(models)),
        .edition = (int)random_below(random, EDITIONS),
        .start = ++world->clock,
        .era = world->era,
    };
    if (!loader->is_ctl && loader->model == 1 && random_below(random, 4) == 0)
        loader->edition = ABSENT;
    world->histories[loader->model].running[loader->edition]++;
    loader->pid = child_fork();
    if (loader->pid == 0)
        (loader->is_ctl ? change_by_ctl : change_by_library)(trial, loader);
}

static void collect_loader(struct trial *trial, struct loader *loader)
{
    int status = child_wait(loader->pid);
    loader->pid = 0;
    struct history *history = &world->histories[loader->model];
    history->last_end[loader->edition] = ++world->clock;
    history->running[loader->edition]--;
    if (status == 0) {
        if (loader->start > history->horizon)
            history->horizon = loader->start;
        trial->acknowledged++;
        return;
    }
    bool was_killed = loader->signal && status == 128 + loader->signal;
    bool gave_up = status == (loader->is_ctl ? EXIT_FAILURE : EXIT_CUT_OFF);
    if (!was_killed && !(gave_up && (loader->signal || !daemon_has_lasted_since(loader->era))))
        fail_with("a loader ended with %d, for no reason", status);
}

static bool has_exited(pid_t child)
{
    siginfo_t event = {0};
    require(waitid(P_PID, child, &event, WEXITED | WNOHANG | WNOWAIT) == 0);
    return event.si_pid != 0;
}

static void collect_loaders(struct trial *trial)
{
    for (struct loader *loader = trial->loaders; loader < trial->loaders + LOADERS; loader++)
        if (loader->pid && has_exited(loader->pid))
            collect_loader(trial, loader);
}

/* Replaces those that have ended, and returns how many changes have been acknowledged. */
static int tend_loaders(struct trial *trial)
{
    collect_loaders(trial);
    for (struct loader *loader = trial->loaders; loader < trial->loaders + LOADERS; loader++)
        if (!loader->pid)
            start_loader(trial, loader);
    return trial->acknowledged;
}

static void signal_loaders(const struct trial *trial, int signal)
{
    for (const struct loader *loader = trial->loaders; loader < trial->loaders + LOADERS; loader++)
        if (loader->pid)
            kill(loader->pid, signal);
}

/* ---- Kills ---------------------------------------------------------------------------------- */

static void check_models(const struct trial *trial)
{
    for (size_t model = 0; model < COUNT(models); model++)
        amxgemm_model_close(open_and_check(trial->service->client, model).handle);
    check_flat(trial->service->client, trial->flat_ids);
}

static void kill_loader(struct trial *trial, int signal)
{
    struct loader *victim = &trial->loaders[random_below(&trial->random, LOADERS)];
    victim->signal = signal;
    kill(victim->pid, signal);
    collect_loader(trial, victim);
    trial->loader_kills++;
}

/* Loaders are held until the new daemon has been checked, since their work would hide a loss. */
static void kill_daemon(struct trial *trial, int signal)
{
    struct service *service = trial->service;
    world->era++;
    (signal == SIGKILL ? daemon_kill : daemon_stop)(&service->daemon);
    if (random_below(&trial->random, 4) == 0) { /* and the next while it starts */
        service->daemon = daemon_spawn(service->setup);
        usleep(random_below(&trial->random, LONGEST_WAIT_US));
        daemon_kill(&service->daemon);
    }
    collect_loaders(trial);
    signal_loaders(trial, SIGSTOP);
    service->daemon = daemon_start(service->setup);
    world->era++;
    check_models(trial);
    if (daemon_figure(&service->daemon, "damaged_weights") != 0 ||
        daemon_figure(&service->daemon, "state_errors") != 0)
        fail_with("the kill has done damage: %s", daemon_log(&service->daemon));
    signal_loaders(trial, SIGCONT);
    trial->daemon_kills++;
}

/* Most kills wait for some progress first, so that there is something to lose. */
static void kill_at_random(struct trial *trial, bool spares_daemon)
{
    struct random *random =
        &trial->service->random; /* the loaders' pace does not affect this one */
    alarm(4 * PATIENCE_MS / 1000);
    int acknowledged = tend_loaders(trial);
    if (random_below(random, 4) != 0)
        assert_eventually(tend_loaders(trial) > acknowledged);
    for (int64_t end_ns = clock_now_ns() + 1000 * random_below(random, LONGEST_WAIT_US);
         clock_now_ns() < end_ns; usleep(200))
        tend_loaders(trial);
    int signal = random_below(random, 3) == 0 ? SIGTERM : SIGKILL;
    (spares_daemon || random_below(random, 2) ? kill_loader : kill_daemon)(trial, signal);
}

/* ---- Leftovers ------------------------------------------------------------------------------ */

struct holdings {
    int64_t descriptors, mappings, weights, packed_bytes, shared_bytes, stored, files;
};

static struct holdings measure(const struct service *service)
{
    return (struct holdings){
        .descriptors = service_count_descriptors(service),
        .mappings = daemon_count_mappings(&service->daemon),
        .weights = daemon_figure(&service->daemon, "weights"),
        .packed_bytes = daemon_figure(&service->daemon, "packed_bytes"),
        .shared_bytes = daemon_figure(&service->daemon, "shared_bytes"),
        .stored = service->setup.manager ? manager_hear(service->setup.manager).stored : 0,
        .files = state_count("*"),
    };
}

/* With a new client, which has borrowed no memory. */
static void drop_all(struct service *service)
{
    for (size_t model = 0; model < COUNT(models); model++) {
        amxgemm_status status = amxgemm_model_drop(service->client, models[model]);
        require(status == AMXGEMM_OK || status == AMXGEMM_ERR_NOT_FOUND);
    }
    amxgemm_disconnect(service->client);
    service->client = daemon_connect(&service->daemon);
}

/* The first model leaves the daemon with its roster of holders, which has a copy in the folder, and
 * under a manager with its catalog of names. */
static void assert_holds_no_more_than(const struct service *service, struct holdings before)
{
    before.descriptors += service->setup.manager ? 2 : 1;
    before.files += 1;
    assert_eventually(measure(service).weights == 0);
    assert_eventually(measure(service).stored == 0);
    assert_eventually(measure(service).shared_bytes <= before.shared_bytes);
    assert_eventually(measure(service).descriptors <= before.descriptors);
    assert_eventually(measure(service).mappings <= before.mappings);
    assert_eventually(measure(service).files <= before.files);
}

/* ---- The tests ------------------------------------------------------------------------------ */

static int number_from(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

/* With no manager, what was held by a process that ends between two daemons stays for the grace
 * period, and the test has to wait that out. */
static void prepare(struct trial *trial)
{
    struct service *service = trial->service;
    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "5");
    service_restart(service, service->setup);
    for (int edition = 0; edition < EDITIONS; edition++)
        trial->checkpoints[edition] = series_save(edition);
    service->random = random_seeded(number_from("SEED", 1));
    trial->random = random_seeded(~number_from("SEED", 1));
}

static void roll_out(struct service *service, bool spares_daemon)
{
    static struct trial trial;
    trial = (struct trial){.service = service};
    prepare(&trial);
    struct holdings before = measure(service);

    assert_ok(series_publish(service->client, models[0], 0));
    assert_ok(series_look_up(service->client, models[0], trial.flat_ids));
    *world = (struct world){.clock = 1};
    world->histories[0].last_end[0] = world->histories[1].last_end[ABSENT] = world->clock;
    pid_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = spawn_client(service, trial.flat_ids, i);
    assert_eventually(daemon_figure(&service->daemon, "clients") > CLIENTS + 1);

    for (int kills = number_from("KILLS", DEFAULT_KILLS); kills > 0; kills--) {
        kill_at_random(&trial, spares_daemon);
        for (int i = 0; i < CLIENTS; i++)
            require(!has_exited(clients[i]));
    }
    for (struct loader *loader = trial.loaders; loader < trial.loaders + LOADERS; loader++)
        if (loader->pid)
            collect_loader(&trial, loader);
    world->should_stop = true;
    for (int i = 0; i < CLIENTS; i++)
        child_await_stop(clients[i]);
    check_models(&trial);
    print_message("%d kills of loaders and %d of the daemon; %d changes acknowledged; %" PRId64
                  " models checked, %" PRId64 " of them superseded; %" PRId64 " checks cut off\n",
                  trial.loader_kills, trial.daemon_kills, trial.acknowledged, world->checks,
                  world->superseded_checks, world->failures);
    drop_all(service);
    assert_eventually(measure(service).packed_bytes == 0);
    for (int i = 0; i < CLIENTS; i++) {
        kill(clients[i], SIGCONT);
        assert_int_equal(child_wait(clients[i]), 0);
    }
    assert_holds_no_more_than(service, before);
}

static void killing_loaders_fails_no_request(void **state)
{
    roll_out(*state, true);
}

static void models_come_whole_through_any_kill(void **state)
{
    roll_out(*state, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(killing_loaders_fails_no_request),
        STATE_TEST(models_come_whole_through_any_kill),
        MANAGED_STATE_TEST(models_come_whole_through_any_kill),
    };
    world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(world != MAP_FAILED);
    series_create();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    series_destroy();
    return failures;
}
