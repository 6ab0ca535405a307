/* What a state folder keeps, and what becomes of files in it that are not as they were written. */
#include "tests/service/harness/injury.h"
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/known_weight.h"
#include "tests/service/harness/state_folder.h"

#include <fcntl.h>
#include <limits.h>

enum {
    MODEL_CONTENTS = MODEL_LAYERS + 2 /* with its table and its manifest */
};

static int64_t figure(const struct service *service, const char *name)
{
    return daemon_figure(&service->daemon, name);
}

static void what_lasts_comes_through_a_kill_a_stop_and_a_reboot(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_weight_id loose;
    amxgemm_weight_id dropped;
    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    assert_ok(publish_edition(client, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_ok(register_layer(client, "loose", 5, 0, AMXGEMM_PUBLIC, NULL));
    assert_ok(register_layer(client, "loose", 6, 0, AMXGEMM_PUBLIC | AMXGEMM_REPLACE, &loose));
    assert_ok(register_layer(client, "dropped", 2, 0, 0, &dropped));
    assert_ok(amxgemm_unregister(client, dropped));
    const struct layer_ids flat = flat_ids(client, "m/");
    const int64_t bytes = figure(service, "packed_bytes");

    for (int round = 0; round < 3; round++) {
        round < 2 ? service_revive(service, round ? SIGTERM : SIGKILL) : state_reboot(service);
        assert_int_equal(edition_of(client, flat), 2);
        assert_int_equal(current_edition(client, "m"), 2);
        assert_int_equal(look_up(client, "loose").flags, AMXGEMM_PUBLIC);
        assert_true(value_of(client, loose) == layer_value(6, 0));
        assert_int_equal(figure(service, "weights"), MODEL_LAYERS + 1);
        assert_int_equal(figure(service, "packings") + figure(service, "state_errors"), 0);
        assert_true(figure(service, "packed_bytes") == bytes &&
                    figure(service, "state_bytes") == bytes);
    }
    state_await_checks(service);
    if (service->setup.manager)
        assert_eventually(manager_hear(service->setup.manager).stored == MODEL_CONTENTS + 1);
    assert_ok(amxgemm_model_drop(client, "m"));
    assert_ok(amxgemm_unregister(client, loose));
    assert_eventually(state_count("*") == state_count("*.holders"));
}

static void every_kind_of_weight_gives_the_same_values_from_the_folder(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--compress", "on");
    service_revive(service, SIGTERM);
    struct known_weight weights[16];
    struct matrix before[COUNT(weights)];
    require(weight_kinds_count <= COUNT(weights));
    for (size_t i = 0; i < weight_kinds_count; i++) {
        int64_t n = i == 0 ? 18000 : 70; /* the first is read in several steps */
        weights[i] = known_weight_create(&service->random, weight_kinds[i], n, 300);
        known_weight_register_as(service->client, &service->random, &weights[i],
                                 (char[]){(char)('a' + i), '\0'}, 0);
        before[i] = known_weight_read_back(service->client, &weights[i]);
    }
    state_reboot(service);
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct matrix after = known_weight_read_back(service->client, &weights[i]);
        assert_true(matrix_has_same_bits(&before[i], &after));
        matrix_destroy(&after);
        matrix_destroy(&before[i]);
        known_weight_destroy(&weights[i]);
    }
}

static void transient_and_unnamed_things_stay_off_the_disk(void **state)
{
    const struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_TRANSIENT, &model));
    assert_ok(register_layer(service->client, "w", 2, 0, AMXGEMM_TRANSIENT, NULL));
    assert_ok(register_layer(service->client, NULL, 3, 0, 0, NULL));
    assert_int_equal(state_count("*.content") + state_count("*.record"), 0);
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    assert_int_equal(state_count("*.content"), MODEL_CONTENTS);
    amxgemm_model_close(model);
}

static void the_folder_is_private_and_has_one_daemon(void **state)
{
    struct service *service = *state;
    require(chmod(state_path(), 0755) == 0);
    service_revive(service, SIGTERM);
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    struct stat status;
    assert_true(stat(state_path(), &status) == 0 && (status.st_mode & 07777) == 0700);
    glob_t files = state_files("*");
    for (size_t i = 0; i < files.gl_pathc; i++)
        assert_true(stat(files.gl_pathv[i], &status) == 0 && (status.st_mode & 07777) == 0600);

    struct daemon_setup second = {.flags = {"--state-dir", state_path()}};
    assert_daemon_exits(second, 1, "another daemon is using the state folder");
    second.flags[1] = files.gl_pathv[0];
    assert_daemon_exits(second, 1, "Not a directory");
    struct path shared = scratch_path();
    require(mkdir(shared.text, 0) == 0 && chmod(shared.text, 01777) == 0);
    second.flags[1] = shared.text;
    assert_daemon_exits(second, 1, "is shared, or belongs to a user other than");
    globfree(&files);
}

static void the_folder_picks_up_what_only_the_descriptor_store_has(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    const struct daemon_setup with_folder = service->setup;
    service->setup =
        (struct daemon_setup){.socket = with_folder.socket, .manager = with_folder.manager};
    service_revive(service, SIGTERM);
    assert_ok(publish_edition(service->client, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_ok(register_layer(service->client, "loose", 5, 0, 0, NULL));

    service->setup = with_folder;
    service_revive(service, SIGTERM);
    assert_eventually(figure(service, "unsaved_weights") == 0);
    state_reboot(service);
    assert_int_equal(current_edition(service->client, "m"), 2);
    assert_true(value_of(service->client, look_up(service->client, "loose").id) ==
                layer_value(5, 0));
    assert_eventually(state_count("*.content") == MODEL_CONTENTS + 1);
}

static void what_has_no_room_stays_in_the_folder(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    const struct daemon_setup roomy = service->setup;
    service->setup = daemon_setup_with(roomy, "--memory-limit", "32K");
    state_reboot(service);
    assert_true(figure(service, "packed_bytes") <= 32768 &&
                figure(service, "unloaded_weights") > 0);
    assert_fails(amxgemm_model_open(service->client, "m", 0, &(amxgemm_model *){0}), NOT_FOUND,
                 "in model \"m\" is in the state folder, but the daemon had no room for it");
    json_t *report = daemon_report(&service->daemon, WIRE_MODELS);
    json_t *listed = json_array_get(json_object_get(report, "models"), 0);
    assert_true(json_is_true(json_object_get(listed, "unloaded")));
    assert_true(json_is_false(json_object_get(listed, "damaged")));
    json_decref(report);
    service->setup = daemon_setup_with(roomy, "--memory-limit", "1K");
    state_reboot(service);
    assert_contains(daemon_log(&service->daemon), "--memory-limit");
    service->setup = roomy;
    state_reboot(service);
    assert_int_equal(current_edition(service->client, "m"), 1);
}

/* ---- Damage ---- */

enum injury {
    FLIP_LABEL,
    FLIP_PAYLOAD,
    CUT_SHORT,
    EMPTY,
    DELETE,
    INJURIES
};

static void flip(const char *path, off_t at, uint8_t bits)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte;
    require(file >= 0 && pread(file, &byte, 1, at) == 1);
    byte ^= bits;
    require(pwrite(file, &byte, 1, at) == 1);
    close(file);
}

static void injure(const char *path, enum injury injury)
{
    bool has_payload = strstr(path, ".content");
    if (injury == FLIP_LABEL || injury == FLIP_PAYLOAD)
        flip(path, injury == FLIP_PAYLOAD && has_payload ? 1152 + 100 : 50, 1);
    else if (injury == DELETE)
        require(unlink(path) == 0);
    else
        require(truncate(path, injury == EMPTY ? 0 : has_payload ? 2000 : 100) == 0);
}

/* The model's files come last: a layer's first, and its manifest's and then its record last. */
static void a_damaged_file_is_never_served_loses_nothing_else_and_is_mended(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(publish_edition(client, "bystander", 7, 0, NULL));
    for (int round = 0; round < 3 * INJURIES - 1; round++) {
        assert_ok(publish_edition(client, "m", 1, 0, NULL));
        const struct layer_ids flat = flat_ids(client, "m/");
        daemon_stop(&service->daemon);
        glob_t files = state_files(round / INJURIES < 2 ? "*.content" : "*.record");
        size_t from_end = round / INJURIES == 0 ? MODEL_CONTENTS : 1;
        injure(files.gl_pathv[files.gl_pathc - from_end], round % INJURIES);
        globfree(&files);

        state_reboot(service);
        assert_int_equal(try_edition(client, flat, &(int){0}), AMXGEMM_ERR_NOT_FOUND);
        assert_int_equal(amxgemm_model_open(client, "m", 0, &(amxgemm_model *){0}),
                         AMXGEMM_ERR_NOT_FOUND);
        state_await_checks(service);
        assert_int_equal(figure(service, "damaged_weights"), 1);
        assert_int_equal(figure(service, "lost_records"), round >= INJURIES);
        assert_true(figure(service, "state_errors") >= 1);
        assert_contains(daemon_log(&service->daemon), "warning");
        assert_int_equal(current_edition(client, "bystander"), 7);

        assert_ok(publish_edition(client, "m", 1, 0, NULL));
        assert_int_equal(edition_of(client, flat), 1);
        state_reboot(service);
        assert_int_equal(current_edition(client, "m"), 1);
        state_await_checks(service);
        assert_int_equal(figure(service, "damaged_weights"), 0);
        assert_ok(amxgemm_model_drop(client, "m"));
        assert_eventually(state_count("*.content") == MODEL_CONTENTS);
    }
}

static void a_damaged_copy_in_the_descriptor_store_gives_way_to_the_folders(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    daemon_kill(&service->daemon);
    struct manager *manager = service->setup.manager;
    for (int i = 0; i < manager_hear(manager).stored; i++)
        stored_injure(&manager->stored[i],
                      (struct memfd_injury){.at = i % 2 ? 50 : 1160, .bits = 1});
    service_revive(service, SIGKILL);
    state_await_checks(service);
    assert_int_equal(current_edition(service->client, "m"), 1);
    assert_int_equal(figure(service, "damaged_weights"), MODEL_CONTENTS);
}

static void files_that_are_deleted_under_the_daemon_are_written_again_when_needed(void **state)
{
    struct service *service = *state;
    const char *const names[] = {"m", "twin"};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
        assert_ok(register_layer(service->client, "loose", 5, 0, 0, NULL));
        state_await_checks(service);
        state_delete("*");
        assert_ok(publish_edition(service->client, names[i], 1, 0, NULL));
        assert_ok(register_layer(service->client, "loose", 5, 0, 0, NULL));
        assert_true(figure(service, "state_errors") > 0);
        state_reboot(service);
        assert_int_equal(current_edition(service->client, names[i]), 1);
        assert_true(value_of(service->client, look_up(service->client, "loose").id) ==
                    layer_value(5, 0));
    }
}

static void a_record_that_is_lost_is_reported(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    assert_eventually(state_count("*.partial") == 0);
    daemon_kill(&service->daemon);
    state_delete("*.record");
    state_reboot(service);
    assert_int_equal(figure(service, "lost_records"), 1);
    assert_contains(daemon_log(&service->daemon), "deleting 8 contents");

    assert_ok(publish_edition(service->client, "precious", 1, 0, NULL));
    glob_t files = state_files("*.record");
    require(truncate(files.gl_pathv[0], 128 + 5) == 0);
    globfree(&files);
    state_reboot(service);
    assert_contains(daemon_log(&service->daemon), "\"preci\" has lost its record");
}

static void garbage_is_swept_and_what_is_not_ours_is_left(void **state)
{
    struct service *service = *state;
    amxgemm_draft *draft = begin_draft(service->client, "never", NULL, 0);
    assert_ok(add_layer(draft, 3, 0));
    assert_eventually(state_count("*.content") == 1);
    daemon_kill(&service->daemon);
    amxgemm_draft_discard(draft);

    int folder = open(state_path(), O_RDONLY | O_CLOEXEC);
    struct path outside = scratch_path();
    require(close(creat(outside.text, 0600)) == 0 &&
            close(openat(folder, "0000000000000001.partial", O_CREAT | O_WRONLY, 0600)) == 0 &&
            close(openat(folder, "notes.content", O_CREAT | O_WRONLY, 0600)) == 0 &&
            mkfifoat(folder, "0000000000000002.content", 0600) == 0 &&
            symlinkat(outside.text, folder, "0000000000000003.content") == 0 &&
            symlinkat(outside.text, folder, "0000000000000000.partial") == 0);
    close(folder);
    service_revive(service, SIGKILL);
    assert_eventually(state_count("*") == 3);
    assert_int_equal(figure(service, "foreign_weights"), 2);
    assert_int_equal(access(outside.text, F_OK), 0);
}

/* Flipping it back stands for going back to the version that knows the format. */
static void files_of_a_later_format_are_left_with_all_that_they_may_need(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    for (int round = 0; round < 2; round++) {
        daemon_stop(&service->daemon);
        glob_t files = state_files(round ? "*.content" : "*.record");
        const char *path = files.gl_pathv[files.gl_pathc - 1];
        flip(path, 8, 4);
        state_reboot(service);
        assert_contains(daemon_log(&service->daemon), "its format is version 7");
        assert_int_equal(figure(service, "foreign_weights"), 1);
        assert_model_is_gone(service->client, "m");
        daemon_stop(&service->daemon);
        flip(path, 8, 4);
        globfree(&files);
        state_reboot(service);
        assert_int_equal(current_edition(service->client, "m"), 1);
    }
}

static void a_record_that_goes_unread_neither_loses_its_contents_nor_undoes_a_drop(void **state)
{
    struct service *service = *state;
    const char *const names[] = {"base", "tuned", "dropped"};
    for (size_t i = 0; i < COUNT(names); i++)
        assert_ok(publish_edition(service->client, names[i], 1, 0, NULL));
    glob_t files = state_files("*.record");
    for (int round = 0; round < 2; round++) {
        daemon_stop(&service->daemon);
        flip(files.gl_pathv[1], 8, 4);
        flip(files.gl_pathv[2], 8, 4);
        state_reboot(service);
        if (round > 0)
            break;
        assert_ok(amxgemm_model_drop(service->client, "base"));
        assert_ok(publish_edition(service->client, "dropped", 2, 0, NULL));
        assert_ok(amxgemm_model_drop(service->client, "dropped"));
    }
    assert_int_equal(current_edition(service->client, "tuned"), 1);
    assert_model_is_gone(service->client, "dropped");
    assert_eventually(state_count("*.content") == MODEL_CONTENTS && state_count("*.re*") == 1);
    globfree(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(what_lasts_comes_through_a_kill_a_stop_and_a_reboot),
        MANAGED_STATE_TEST(what_lasts_comes_through_a_kill_a_stop_and_a_reboot),
        STATE_TEST(every_kind_of_weight_gives_the_same_values_from_the_folder),
        STATE_TEST(transient_and_unnamed_things_stay_off_the_disk),
        STATE_TEST(the_folder_is_private_and_has_one_daemon),
        MANAGED_STATE_TEST(the_folder_picks_up_what_only_the_descriptor_store_has),
        STATE_TEST(what_has_no_room_stays_in_the_folder),
        STATE_TEST(a_damaged_file_is_never_served_loses_nothing_else_and_is_mended),
        MANAGED_STATE_TEST(a_damaged_copy_in_the_descriptor_store_gives_way_to_the_folders),
        STATE_TEST(a_record_that_goes_unread_neither_loses_its_contents_nor_undoes_a_drop),
        STATE_TEST(files_that_are_deleted_under_the_daemon_are_written_again_when_needed),
        STATE_TEST(a_record_that_is_lost_is_reported),
        STATE_TEST(garbage_is_swept_and_what_is_not_ours_is_left),
        STATE_TEST(files_of_a_later_format_are_left_with_all_that_they_may_need),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
