/* Models under clients that use them meanwhile: loads that race, versions that alternate, and
 * daemons that die. */
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/state_folder.h"

#include <pthread.h>

static void run_together(const struct service *service, int count,
                         void (*act)(amxgemm_client *client, int index))
{
    pid_t children[MODEL_LAYERS];
    for (int i = 0; i < count; i++) {
        if ((children[i] = child_fork()) == 0) {
            amxgemm_client *client = daemon_connect(&service->daemon);
            raise(SIGSTOP);
            act(client, i);
            _exit(0);
        }
        child_await_stop(children[i]);
    }
    for (int i = 0; i < count; i++)
        kill(children[i], SIGCONT);
    for (int i = 0; i < count; i++)
        assert_int_equal(child_wait(children[i]), 0);
}

static void one_load_that_is_killed_does_not_undo_another(void **state)
{
    const struct service *service = *state;
    pid_t doomed = child_fork();
    if (doomed == 0) {
        amxgemm_draft *draft = begin_draft(daemon_connect(&service->daemon), "m", NULL, 0);
        for (int layer = 0; layer < MODEL_LAYERS / 2; layer++)
            assert_ok(add_layer(draft, 1, layer));
        raise(SIGSTOP);
    }
    child_await_stop(doomed);
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, 0);
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        assert_ok(add_layer(draft, 1, layer));
    kill(doomed, SIGKILL);
    child_wait(doomed);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 2);

    assert_ok(add_other_entries(draft, 1));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    assert_int_equal(current_edition(service->client, "m"), 1);
    assert_int_equal(daemon_figure(&service->daemon, "packings"), MODEL_LAYERS);
}

static void load_the_same(amxgemm_client *client, int index)
{
    (void)index;
    amxgemm_model *model;
    assert_ok(publish_edition(client, "m", 1, 0, &model));
    assert_int_equal(edition_of_model(client, model), 1);
}

static void identical_loads_at_once_all_succeed(void **state)
{
    const struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    int64_t bytes = daemon_figure(&service->daemon, "packed_bytes");
    assert_ok(amxgemm_model_drop(service->client, "m"));
    run_together(service, MODEL_LAYERS, load_the_same);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == bytes);
}

static void add_one_layer(amxgemm_client *client, int index)
{
    amxgemm_draft *draft = begin_draft(client, "m", NULL, AMXGEMM_EXTEND);
    assert_ok(add_layer(draft, 1, index));
    assert_ok(add_other_entries(draft, 1));
    assert_ok(amxgemm_draft_publish(draft, NULL));
}

static void extensions_at_once_all_count(void **state)
{
    const struct service *service = *state;
    run_together(service, MODEL_LAYERS, add_one_layer);
    assert_int_equal(current_edition(service->client, "m"), 1);
}

/* ---- Replacing ---- */

enum {
    EDITIONS = 30
};

struct user {
    amxgemm_client *client;
    struct layer_ids flat;
    bool opens;
};

/* Each check fails the test on a mixture. */
static void *use_until_the_last_edition(void *context)
{
    const struct user *user = context;
    for (int latest = 1, seen; latest < EDITIONS; latest = seen) {
        seen =
            user->opens ? current_edition(user->client, "m") : edition_of(user->client, user->flat);
        require(seen >= latest);
    }
    return NULL;
}

static void two_versions_are_never_mixed(void **state)
{
    const struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    int64_t bytes = daemon_figure(&service->daemon, "packed_bytes");
    amxgemm_client *shared = daemon_connect(&service->daemon);
    struct user users[3];
    pthread_t threads[COUNT(users)];
    for (size_t i = 0; i < COUNT(users); i++) {
        users[i] = (struct user){shared, flat_ids(shared, "m/"), .opens = i > 0};
        require(pthread_create(&threads[i], NULL, use_until_the_last_edition, &users[i]) == 0);
    }
    for (int edition = 2; edition <= EDITIONS; edition++) {
        amxgemm_draft *failing = begin_draft(service->client, "m", NULL, AMXGEMM_REPLACE);
        assert_ok(add_layer(failing, 99, 0));
        amxgemm_draft_discard(failing);
        assert_ok(publish_edition(service->client, "m", edition, AMXGEMM_REPLACE, NULL));
    }
    for (size_t i = 0; i < COUNT(users); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(daemon_figure(&service->daemon, "holds"), 0);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == bytes);
    amxgemm_disconnect(shared);
}

/* As if the caller's file had changed between the hashing and the upload. */
static void a_content_has_the_hash_of_what_was_sent(void **state)
{
    const struct service *service = *state;
    amxgemm_weight_id id;
    assert_ok(register_layer(service->client, "w", 1, 0, 0, &id));
    struct wire_register offer = {LAYER_N, LAYER_K, AMXGEMM_F32, .flags = 0};
    memcpy(offer.content_hash, look_up(service->client, "w").content_hash, WIRE_HASH_BYTES);
    assert_ok(amxgemm_unregister(service->client, id));

    int socket = raw_connect(service->daemon.socket.text);
    close(raw_attach(socket, 1, sizeof(float) * LAYER_N * LAYER_K));
    struct wire_hash hash = {
        raw_call_ok(socket, raw_with_tail(RAW_MESSAGE(WIRE_REGISTER, &offer), "x", 1))
            .registered.upload,
        {1}};
    raw_call_ok(socket, RAW_MESSAGE(WIRE_HASH, &hash));
    struct wire_strip zeroes = {hash.upload, 0, LAYER_N, {.segment = 1}};
    raw_call_ok(socket, RAW_MESSAGE(WIRE_STRIP, &zeroes));
    close(socket);
    assert_ok(register_layer(service->client, "w", 1, 1, 0, NULL));
    assert_ok(register_layer(service->client, "v", 1, 0, 0, &id));
    assert_true(value_of(service->client, id) == layer_value(1, 0));
}

/* ---- Restarts ---- */

/* The holder says nothing to the second daemon until its version has been replaced. */
static void an_open_version_outlasts_restarts_while_its_holder_is_idle(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    int64_t bytes = daemon_figure(&service->daemon, "packed_bytes");
    amxgemm_client *holder = daemon_connect(&service->daemon);
    amxgemm_model *model = open_model(holder, "m");

    service_revive(service, SIGKILL);
    assert_ok(publish_edition(service->client, "m", 2, AMXGEMM_REPLACE, NULL));
    service_revive(service, SIGTERM);
    assert_int_equal(current_edition(service->client, "m"), 2);
    assert_ok(amxgemm_model_drop(service->client, "m"));
    service_revive(service, SIGTERM);
    assert_model_is_gone(service->client, "m");
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), bytes);

    assert_int_equal(edition_of_model(holder, model), 1);
    amxgemm_model_close(model);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
    amxgemm_disconnect(holder);
}

/* The folder gets back an earlier copy of the roster, as if the crash had come before the next. */
static void a_version_closed_just_before_a_crash_is_not_kept_for_its_holder(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    amxgemm_model *model = open_model(service->client, "m");
    glob_t roster = state_files("*holders");
    struct path earlier = scratch_path();
    require(roster.gl_pathc == 1 && link(roster.gl_pathv[0], earlier.text) == 0);
    amxgemm_model_close(model);
    daemon_kill(&service->daemon);
    require(rename(earlier.text, roster.gl_pathv[0]) == 0);
    globfree(&roster);

    service_revive(service, SIGKILL);
    assert_ok(amxgemm_model_drop(service->client, "m"));
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
}

static void a_holder_that_never_comes_back_has_the_grace_period(void **state)
{
    struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, 0, &model));
    assert_ok(amxgemm_model_drop(service->client, "m"));
    daemon_stop(&service->daemon);
    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "0");
    service_revive(service, SIGKILL);
    assert_eventually(state_count("*.content") + state_count("*.retired") == 0);
    assert_fails(try_edition(service->client, pinned_ids(model), &(int){0}), NOT_FOUND,
                 "no weight");
    amxgemm_model_close(model);
}

static void with_no_state_workers_carry_on_once_the_same_content_is_back(void **state)
{
    struct service *service = *state;
    service_fix_socket(service);
    amxgemm_client *worker = service->client;
    amxgemm_model *model;
    amxgemm_weight_id loose;
    assert_ok(publish_edition(worker, "m", 1, 0, &model));
    assert_ok(register_layer(worker, "loose", 5, 0, 0, &loose));
    const struct layer_ids flat = flat_ids(worker, "m/");

    service_revive(service, SIGKILL);
    assert_fails(try_edition(worker, flat, &(int){0}), NOT_FOUND, "no weight has ID");
    amxgemm_client *loader = daemon_connect(&service->daemon);
    assert_ok(publish_edition(loader, "m", 2, 0, NULL));
    assert_fails(try_edition(worker, flat, &(int){0}), NOT_FOUND, "no weight has ID");
    assert_fails(try_edition(worker, pinned_ids(model), &(int){0}), NOT_FOUND, "load it again");
    assert_fails(amxgemm_model_read(model, "table", 0, 1, &(char){0}), NOT_FOUND,
                 "\"table\" in model");
    assert_ok(amxgemm_model_drop(loader, "m"));

    assert_ok(publish_edition(loader, "m", 1, 0, NULL));
    assert_ok(register_layer(loader, "loose", 5, 0, 0, NULL));
    assert_int_equal(edition_of(worker, flat), 1);
    assert_true(value_of(worker, loose) == layer_value(5, 0));

    /* The model is open again, though it came back after the worker did. */
    assert_ok(publish_edition(loader, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_int_equal(edition_of_model(worker, model), 1);
    amxgemm_model_close(model);
    amxgemm_disconnect(loader);
}

static void so_do_those_whose_weights_had_been_replaced(void **state)
{
    struct service *service = *state;
    service_fix_socket(service);
    amxgemm_client *worker = service->client;
    amxgemm_weight_id loose;
    assert_ok(publish_edition(worker, "m", 1, 0, NULL));
    assert_ok(publish_edition(worker, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_ok(register_layer(worker, "loose", 5, 0, 0, NULL));
    assert_ok(register_layer(worker, "loose", 6, 0, AMXGEMM_REPLACE, &loose));
    const struct layer_ids flat = flat_ids(worker, "m/");

    for (int round = 0; round < 2; round++) {
        service_revive(service, SIGKILL);
        amxgemm_client *loader = daemon_connect(&service->daemon);
        assert_ok(publish_edition(loader, "m", 2, 0, NULL));
        assert_ok(register_layer(loader, "loose", 6, 0, 0, NULL));
        amxgemm_disconnect(loader);
        assert_int_equal(edition_of(worker, flat), 2);
        assert_true(value_of(worker, loose) == layer_value(6, 0));
    }
}

static void a_worker_that_missed_a_replacement_gets_its_names_values_or_none(void **state)
{
    struct service *service = *state;
    service_fix_socket(service);
    amxgemm_client *worker = service->client;
    amxgemm_client *loader = daemon_connect(&service->daemon);
    assert_ok(publish_edition(loader, "m", 1, 0, NULL));
    const struct layer_ids flat = flat_ids(worker, "m/");
    assert_ok(publish_edition(loader, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_int_equal(edition_of(worker, flat), 2);

    service_revive(service, SIGKILL);
    assert_ok(publish_edition(loader, "another", 1, 0, NULL));
    assert_ok(publish_edition(loader, "m", 2, 0, NULL));
    assert_fails(try_edition(worker, flat, &(int){0}), NOT_FOUND, "look it up");
    assert_int_equal(edition_of(worker, flat_ids(worker, "m/")), 2);

    service_revive(service, SIGKILL);
    assert_ok(publish_edition(loader, "m", 1, 0, NULL));
    assert_int_equal(edition_of(worker, flat), 1);
    amxgemm_disconnect(loader);
}

static void a_transient_model_that_one_worker_brings_back_is_held_by_all(void **state)
{
    struct service *service = *state;
    service_fix_socket(service);
    amxgemm_client *other = daemon_connect(&service->daemon);
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_TRANSIENT, &model));
    service_revive(service, SIGKILL);
    assert_model_is_gone(service->client, "m");
    assert_ok(publish_edition(other, "m", 1, AMXGEMM_TRANSIENT, NULL));
    assert_int_equal(edition_of_model(service->client, model), 1);
    amxgemm_model_close(model);
    assert_model_is_gone(other, "m");
    amxgemm_disconnect(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(one_load_that_is_killed_does_not_undo_another),
        SERVICE_TEST(identical_loads_at_once_all_succeed),
        MANAGED_STATE_TEST(identical_loads_at_once_all_succeed),
        SERVICE_TEST(extensions_at_once_all_count),
        MANAGED_STATE_TEST(extensions_at_once_all_count),
        SERVICE_TEST(two_versions_are_never_mixed),
        MANAGED_STATE_TEST(two_versions_are_never_mixed),
        SERVICE_TEST(a_content_has_the_hash_of_what_was_sent),
        MANAGED_TEST(an_open_version_outlasts_restarts_while_its_holder_is_idle),
        STATE_TEST(an_open_version_outlasts_restarts_while_its_holder_is_idle),
        MANAGED_STATE_TEST(an_open_version_outlasts_restarts_while_its_holder_is_idle),
        STATE_TEST(a_version_closed_just_before_a_crash_is_not_kept_for_its_holder),
        STATE_TEST(a_holder_that_never_comes_back_has_the_grace_period),
        SERVICE_TEST(with_no_state_workers_carry_on_once_the_same_content_is_back),
        SERVICE_TEST(so_do_those_whose_weights_had_been_replaced),
        SERVICE_TEST(a_worker_that_missed_a_replacement_gets_its_names_values_or_none),
        SERVICE_TEST(a_transient_model_that_one_worker_brings_back_is_held_by_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
