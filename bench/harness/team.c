/* Each request goes to all of a team's members before any reply is awaited. */
#include "bench/harness/team.h"

#include "bench/harness/die.h"
#include "bench/harness/process.h"
#include "bench/harness/remote.h"
#include "bench/harness/rounds.h"
#include "daemon/platform/clock.h"

#include <stdio.h>
#include <stdlib.h>

/* For every member to hear of the trial, and for whoever ran last to stop spinning. */
#define NOTICE_NS (10 * MILLISECOND_NS)

struct worker_reply team_prepare(const struct team *team, const struct model *model)
{
    struct worker_request request = {.kind = WORKER_PREPARE, .model = *model};
    for (int i = 0; i < team->size; i++) {
        request.model.a_offset = i;
        remote_send(&team->members[i], request);
    }
    struct worker_reply reply = {0};
    for (int i = 0; i < team->size; i++)
        reply = remote_receive(&team->members[i]);
    return reply;
}

struct team team_of_clients(const struct service *service, const struct model *model, int size)
{
    struct team team = {0};
    while (team.size < size)
        team.members[team.size++] = remote_start_client(service);
    team_prepare(&team, model);
    return team;
}

void team_stop(const struct team *team)
{
    for (int i = 0; i < team->size; i++)
        remote_stop(&team->members[i]);
}

struct histogram team_begin_trial(const struct team *team, struct trial trial)
{
    srandom(trial.seed);
    trial.start_ns = clock_now_ns() + NOTICE_NS;
    for (int i = 0; i < team->size; i++) {
        trial.seed = (unsigned)random();
        remote_send(&team->members[i],
                    (struct worker_request){.kind = WORKER_DECODE, .trial = trial});
    }
    return histogram_start_at(trial.start_ns);
}

void team_end_trial(const struct team *team, struct histogram *histogram)
{
    for (int i = 0; i < team->size; i++) {
        struct worker_reply reply = remote_receive(&team->members[i]);
        histogram_merge(histogram, &reply.histogram);
    }
}

struct histogram team_run_trial(const struct team *team, struct trial trial)
{
    struct histogram histogram = team_begin_trial(team, trial);
    team_end_trial(team, &histogram);
    return histogram;
}

bool team_check(const struct team *team)
{
    for (int i = 0; i < team->size; i++)
        remote_send(&team->members[i], (struct worker_request){.kind = WORKER_CHECK});
    bool right = true;
    for (int i = 0; i < team->size; i++)
        right &= remote_receive(&team->members[i]).ok;
    return right;
}

void team_require_right(const struct team *team)
{
    if (!team_check(team))
        die("our result for a client among %d is WRONG", team->size);
}

int64_t team_pss(const struct team *team)
{
    int64_t bytes = 0;
    for (int i = 0; i < team->size; i++)
        bytes += process_pss(team->members[i].process);
    return bytes;
}

/* The baseline first searches oneDNN's thread settings, on a part of the model. */
enum {
    MAX_SETTINGS = 5,
    SEARCH_ROUNDS = 3,
    SPARE_COPIES = 2 /* of the model: the daemon's, and as much again for everything else */
};

#define SEARCH_TRIAL_NS (100 * MILLISECOND_NS)
#define SEARCH_BYTES (256 * MIB) /* of the model, since every setting needs copies of its own */

struct settings {
    int count;
    struct peer_setting list[MAX_SETTINGS];
};

static bool has_core_for_each_thread(const struct bench *bench, int size, int threads)
{
    return size * threads <= smaller(bench->threads, bench->core_count);
}

/* One thread each, an equal share of the cores, or all of them. Threads that outnumber the cores
 * never spin, which would only keep the others waiting. */
static struct settings list_settings(const struct bench *bench, int size)
{
    struct settings settings = {.count = 1, .list = {{.threads = 1}}};
    const int choices[] = {bench->threads / size, bench->threads};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        struct peer_setting setting = {.threads = choices[i]};
        if (setting.threads <= settings.list[settings.count - 1].threads)
            continue;
        settings.list[settings.count++] = setting;
        setting.spins = true;
        if (has_core_for_each_thread(bench, size, setting.threads))
            settings.list[settings.count++] = setting;
    }
    return settings;
}

/* Members get cores of their own if there are enough, and are otherwise left to the scheduler. */
static struct team start_team(const struct bench *bench, int size, struct peer_setting setting)
{
    int own_cores = has_core_for_each_thread(bench, size, setting.threads) ? setting.threads : 0;
    struct team team = {.size = size};
    for (int i = 0; i < size; i++) {
        setting.cpus = (struct id_set){0};
        for (int core = i * own_cores; core < (i + 1) * own_cores; core++)
            EACH_ID (cpu, &bench->cores[core])
                id_set_add(&setting.cpus, cpu);
        team.members[i] = remote_start_onednn(bench, &setting);
    }
    return team;
}

/* The median calls a second of each team. They run in rotation, after a round to warm up. */
static void measure_teams(const struct team *teams, int count, struct trial trial, double *medians)
{
    double rates[MAX_SETTINGS][1 + SEARCH_ROUNDS];
    for (trial.seed = 0; trial.seed <= SEARCH_ROUNDS; trial.seed++) {
        for (int i = 0; i < count; i++) {
            struct histogram histogram = team_run_trial(&teams[i], trial);
            rates[i][trial.seed] = histogram_rate(&histogram);
        }
    }
    for (int i = 0; i < count; i++)
        medians[i] = median_of(&rates[i][1], SEARCH_ROUNDS);
}

/* Returns why no setting will do, or NULL. */
static const char *choose_setting(const struct bench *bench, struct model model, int size,
                                  bool pauses, struct peer_setting *best)
{
    while (model.weights > model.shape_count && model_bytes(&model) > SEARCH_BYTES)
        model.weights--;
    struct settings settings = list_settings(bench, size);
    struct team teams[MAX_SETTINGS];
    bool supported = true;
    for (int i = 0; i < settings.count; i++) {
        teams[i] = start_team(bench, size, settings.list[i]);
        supported &= team_prepare(&teams[i], &model).ok;
    }

    double rates[MAX_SETTINGS] = {0};
    struct trial trial = {.duration_ns = bench_duration(bench, SEARCH_TRIAL_NS), .pauses = pauses};
    if (supported)
        measure_teams(teams, settings.count, trial, rates);
    double best_rate = 0;
    for (int i = 0; i < settings.count; i++) {
        if (rates[i] > best_rate && team_check(&teams[i])) {
            best_rate = rates[i];
            *best = settings.list[i];
        }
        team_stop(&teams[i]);
    }
    return !supported ? "not supported" : best_rate == 0 ? "wrong result" : NULL;
}

struct baseline baseline_start(const struct bench *bench, const struct model *model, int size,
                               bool pauses)
{
    struct baseline baseline = {0};
    struct peer_setting setting = {0};
    const char *obstacle = (size + SPARE_COPIES) * model_bytes(model) > bench->memory_bytes
                               ? "too little memory"
                               : choose_setting(bench, *model, size, pauses, &setting);
    if (obstacle) {
        snprintf(baseline.description, sizeof baseline.description, "oneDNN: %s", obstacle);
        return baseline;
    }

    baseline.team = start_team(bench, size, setting);
    struct worker_reply prepared = team_prepare(&baseline.team, model);
    struct worker_reply about =
        remote_ask(&baseline.team.members[0], (struct worker_request){.kind = WORKER_DESCRIBE});
    const char *threads = setting.threads == 1 ? "thread"
                          : setting.spins      ? "active threads"
                                               : "passive threads";
    snprintf(baseline.description, sizeof baseline.description, "%s, %s, %d %s", about.text,
             prepared.text, setting.threads, threads);
    return baseline;
}
