/* A change is whole or not at all, at whichever step the daemon dies or the disk fails. */
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/state_folder.h"

#include <errno.h>
#include <sys/wait.h>

enum {
    GONE = 0 /* as an edition */
};

static amxgemm_status change_to(amxgemm_client *client, int edition)
{
    return edition == GONE ? amxgemm_model_drop(client, "m")
                           : publish_edition(client, "m", edition, AMXGEMM_REPLACE, NULL);
}

static int find_edition(const struct service *service)
{
    if (daemon_figure(&service->daemon, "models") == 0) {
        assert_int_equal(daemon_figure(&service->daemon, "weights"), 0);
        return GONE;
    }
    int edition = edition_of(service->client, flat_ids(service->client, "m/"));
    amxgemm_model *model = open_model(service->client, "m");
    assert_int_equal(edition_of_model(service->client, model), edition);
    amxgemm_model_close(model);
    return edition;
}

static void assert_is_tidy(const struct service *service, int edition)
{
    const int contents = edition == GONE ? 0 : MODEL_LAYERS + 2;
    state_await_checks(service);
    assert_int_equal(daemon_figure(&service->daemon, "damaged_weights"), 0);
    assert_int_equal(daemon_figure(&service->daemon, "lost_records"), 0);
    assert_eventually(state_count("*.content") == contents &&
                      state_count("*.re*") == (edition != GONE) && state_count("*.partial") == 0);
    if (service->setup.manager)
        assert_eventually(manager_hear(service->setup.manager).stored == contents);
}

static amxgemm_status change_under_fault(const struct service *service, struct faults *faults,
                                         int step, int edition)
{
    amxgemm_client *client = daemon_connect_once(&service->daemon);
    faults->countdown = step;
    amxgemm_status status = change_to(client, edition);
    amxgemm_disconnect(client);
    return status;
}

/* A draft's contents are all written alike, so most of their steps are passed over. */
static void crash_at_each_step(struct service *service, struct faults *faults, int from, int to)
{
    for (int step = 1, is_struck = true; is_struck; step++) {
        if (find_edition(service) != from)
            assert_ok(change_to(service->client, from));
        assert_is_tidy(service, from);
        amxgemm_draft *head_start = begin_draft(service->client, "other", NULL, 0);
        for (int layer = 1; to != GONE && layer < MODEL_LAYERS; layer++)
            assert_ok(add_layer(head_start, to, layer));
        assert_eventually(to == GONE || state_count("*.content") == 2 * MODEL_LAYERS + 1);

        amxgemm_status status = change_under_fault(service, faults, step, to);
        if (status == AMXGEMM_OK && faults->countdown > 0)
            assert_eventually(faults->countdown <= 0 || (state_count("*.re*") == (to != GONE) &&
                                                         state_count("*.partial") == 0));
        is_struck = atomic_exchange(&faults->countdown, 0) <= 0;
        service_revive(service, SIGKILL);
        amxgemm_draft_discard(head_start);

        int edition = find_edition(service);
        assert_true(edition == to || (edition == from && status != AMXGEMM_OK));
        assert_is_tidy(service, edition);
        if (service->setup.manager) {
            state_reboot(service);
            assert_int_equal(find_edition(service), edition);
        }
    }
}

static void a_crash_at_any_step_leaves_one_version_and_both_places_agree(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "0");
    struct faults *faults = state_inject_faults(service);
    crash_at_each_step(service, faults, 1, 2);
    crash_at_each_step(service, faults, 1, GONE);
}

static void a_disk_that_fails_at_any_step_fails_the_change_whole(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    int failures = 0;
    for (int to = 2; to >= GONE; to -= 2) {
        for (int step = 1, is_struck = true; is_struck; step++) {
            assert_ok(change_to(service->client, 1));
            assert_is_tidy(service, 1);
            faults->error = step % 2 ? ENOSPC : EIO;
            faults->countdown = step;
            amxgemm_status status = change_to(service->client, to);
            is_struck = atomic_exchange(&faults->countdown, 0) <= 0;
            if (status != AMXGEMM_OK) {
                assert_true(outcome_is(status, amxgemm_last_error(),
                                       step % 2 ? AMXGEMM_ERR_LIMIT : AMXGEMM_ERR_UNAVAILABLE,
                                       strerror(faults->error)));
                assert_true(daemon_figure(&service->daemon, "state_errors") > 0);
                assert_int_equal(find_edition(service), 1);
                state_reboot(service);
                failures++;
            }
            assert_int_equal(find_edition(service), status == AMXGEMM_OK ? to : 1);
        }
    }
    assert_true(failures >= 10);
}

static void a_change_is_answered_only_when_it_is_durable(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    amxgemm_weight_id id;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    assert_int_equal(faults->unsynced_names, 0);
    assert_ok(register_layer(service->client, "w", 2, 0, 0, &id));
    assert_int_equal(faults->unsynced_names, 0);
    assert_ok(amxgemm_unregister(service->client, id));
    assert_int_equal(faults->unsynced_names, 0);
    assert_int_equal(faults->premature_renames, 0);
}

static void a_disk_that_hangs_holds_up_only_changes(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--stall-seconds", "1");
    struct faults *faults = state_inject_faults(service);
    assert_ok(change_to(service->client, 1));
    faults->is_paused = true;
    pid_t dropper = child_fork();
    if (dropper == 0)
        _exit(!succeeds(change_to(daemon_connect(&service->daemon), GONE)));
    assert_eventually(faults->syncs_waiting > 0);

    assert_int_equal(find_edition(service), 1);
    assert_serves(service->client);
    assert_fails(register_layer(service->client, "w", 2, 0, 0, NULL), UNAVAILABLE,
                 "has made no progress for 1 s, so nothing was changed");
    assert_int_equal(waitpid(dropper, NULL, WNOHANG), 0);

    kill(service->daemon.pid, SIGTERM);
    assert_eventually(strstr(daemon_log(&service->daemon), "stopping"));
    faults->is_paused = false;
    assert_int_equal(child_wait(dropper), 0);
    daemon_await_end(&service->daemon, "stopping");
    service_revive(service, SIGKILL);
    assert_int_equal(find_edition(service), GONE);
    assert_is_tidy(service, GONE);
}

static void a_manifest_that_cannot_be_read_is_left_for_the_next_start(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    assert_ok(change_to(service->client, 1));
    faults->fails_payload_reads = true;
    state_reboot(service);
    assert_int_equal(daemon_figure(&service->daemon, "models"), 0);
    faults->fails_payload_reads = false;
    service_revive(service, SIGTERM);
    assert_int_equal(find_edition(service), 1);
}

static void a_drop_that_is_repeated_spares_the_public_model_of_that_name(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_PUBLIC, NULL));
    assert_ok(change_to(service->client, 2));
    assert_eventually(state_count("*.partial") == 0);
    faults->countdown = 2; /* the record is renamed, and the sync is struck */
    pid_t dropper = child_fork();
    if (dropper == 0)
        _exit(!succeeds(change_to(daemon_connect(&service->daemon), GONE)));
    assert_eventually(faults->countdown <= 0);
    assert_int_equal(state_count("*.retired"), 1);
    service_revive(service, SIGKILL);
    assert_int_equal(child_wait(dropper), 0);
    assert_int_equal(find_edition(service), 1);
}

static void loading_again_writes_a_manifest_that_the_disk_had_refused(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    assert_ok(change_to(service->client, 1));
    assert_int_equal(daemon_figure(&service->daemon, "unsaved_weights"), 0);
    daemon_stop(&service->daemon);
    state_delete("*");

    faults->fails_content_writes = true;
    service_revive(service, SIGKILL);
    assert_eventually(daemon_figure(&service->daemon, "state_errors") == MODEL_LAYERS + 2);
    assert_int_equal(daemon_figure(&service->daemon, "unsaved_weights"), MODEL_LAYERS + 2);
    faults->fails_content_writes = false;
    assert_ok(change_to(service->client, 1));
    assert_int_equal(daemon_figure(&service->daemon, "unsaved_weights"), 0);
    state_reboot(service);
    assert_int_equal(find_edition(service), 1);
}

static void a_replaced_record_that_cannot_be_deleted_does_not_return(void **state)
{
    struct service *service = *state;
    struct faults *faults = state_inject_faults(service);
    faults->fails_deletions = true;
    assert_ok(change_to(service->client, 1));
    assert_ok(change_to(service->client, 2));
    assert_int_equal(state_count("*.record"), 1);
    assert_ok(change_to(service->client, GONE));
    state_reboot(service);
    assert_int_equal(find_edition(service), GONE);
}

static void a_manifest_that_only_a_transient_model_has_is_no_sign_of_a_loss(void **state)
{
    struct service *service = *state;
    amxgemm_model *twin;
    amxgemm_draft *lasting = begin_draft(service->client, "m", "p/", 0);
    amxgemm_draft *transient = begin_draft(service->client, "twin", "p/", AMXGEMM_TRANSIENT);
    assert_ok(add_layer(lasting, 1, 0));
    assert_ok(add_layer(transient, 1, 0));
    assert_ok(amxgemm_draft_publish(lasting, NULL));
    assert_ok(amxgemm_draft_publish(transient, &twin));
    assert_ok(change_to(service->client, GONE));
    assert_eventually(state_count("*.re*") == 0);
    assert_int_equal(state_count("*.content"), 2);

    service_revive(service, SIGTERM); /* which a descriptor store brings the twin through */
    service_revive(service, SIGTERM);
    assert_int_equal(daemon_figure(&service->daemon, "models"), 1);
    state_reboot(service);
    assert_is_tidy(service, GONE);
    amxgemm_model_close(twin);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(a_crash_at_any_step_leaves_one_version_and_both_places_agree),
        MANAGED_STATE_TEST(a_crash_at_any_step_leaves_one_version_and_both_places_agree),
        STATE_TEST(a_disk_that_fails_at_any_step_fails_the_change_whole),
        STATE_TEST(a_change_is_answered_only_when_it_is_durable),
        STATE_TEST(a_disk_that_hangs_holds_up_only_changes),
        STATE_TEST(a_manifest_that_cannot_be_read_is_left_for_the_next_start),
        STATE_TEST(a_drop_that_is_repeated_spares_the_public_model_of_that_name),
        MANAGED_STATE_TEST(loading_again_writes_a_manifest_that_the_disk_had_refused),
        STATE_TEST(a_replaced_record_that_cannot_be_deleted_does_not_return),
        MANAGED_STATE_TEST(a_manifest_that_only_a_transient_model_has_is_no_sign_of_a_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
