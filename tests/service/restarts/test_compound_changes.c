/* A change that touches several models is whole or not at all, at whichever step the daemon dies or
 * the disk fails. Each starts from the models "a" and "b", which have the same flat names. */
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/state_folder.h"

#include <errno.h>

static const char *const models[] = {"a", "b", "c"};

/* The model that is published as transient, if any, and the handle that keeps it. */
static struct {
    const char *name;
    amxgemm_model *handle;
} transient;

struct change {
    amxgemm_status (*make)(amxgemm_client *client, amxgemm_weight_id first_layer);
    const char *outcome; /* as `observe` spells it */
};

static amxgemm_status publish(amxgemm_client *client, const char *name, int edition)
{
    amxgemm_model_desc desc = amxgemm_model_desc_init();
    desc.name = name;
    desc.prefix = "p/";
    const bool is_transient = strcmp(name, transient.name) == 0;
    desc.flags = AMXGEMM_REPLACE | (is_transient ? AMXGEMM_TRANSIENT : 0);
    amxgemm_draft *draft = NULL;
    amxgemm_status status = amxgemm_draft_begin(client, &desc, &draft);
    for (int layer = 0; status == AMXGEMM_OK && layer < 2; layer++)
        status = add_layer(draft, layer == 0 ? edition : 1, layer);
    if (status == AMXGEMM_OK)
        return amxgemm_draft_publish(draft, is_transient ? &transient.handle : NULL);
    amxgemm_draft_discard(draft);
    return status;
}

static amxgemm_status replace_a_name(amxgemm_client *client, amxgemm_weight_id first_layer)
{
    (void)first_layer;
    return register_layer(client, "p/layer0", 2, 0, AMXGEMM_REPLACE, NULL);
}

static amxgemm_status take_all_names(amxgemm_client *client, amxgemm_weight_id first_layer)
{
    (void)first_layer;
    return publish(client, "c", 2);
}

static const struct change changes[] = {
    {replace_a_name, "22-"},
    {amxgemm_unregister, "00-"},
    {take_all_names, "--2"},
};

/* For each model, the edition of its first layer; or 0 without that layer, or - if it is gone. */
static void observe(amxgemm_client *client, char seen[COUNT(models) + 1])
{
    memcpy(seen, "---", sizeof "---");
    for (size_t i = 0; i < COUNT(models); i++) {
        amxgemm_model *model;
        if (amxgemm_model_open(client, models[i], 0, &model) != AMXGEMM_OK)
            continue;
        amxgemm_entry entry = amxgemm_entry_init();
        if (amxgemm_model_find(model, "layer0", &entry) != AMXGEMM_OK)
            seen[i] = '0';
        else
            seen[i] = value_of(client, entry.weight) == layer_value(1, 0) ? '1' : '2';
        amxgemm_model_close(model);
    }
}

/* Returns the flat ID of the first layer, which is a loose weight too. */
static amxgemm_weight_id start_over(amxgemm_client *client)
{
    amxgemm_weight_id id;
    amxgemm_model_drop(client, "c");
    assert_ok(publish(client, "a", 1));
    assert_ok(publish(client, "b", 1));
    assert_ok(register_layer(client, "p/layer0", 1, 0, 0, &id));
    return id;
}

/* The victim stays until the end of its step, since it may be the holder. */
static void strike_each_step(struct service *service, int error, const char *transient_name,
                             const struct change *first)
{
    transient.name = transient_name;
    transient.handle = NULL;
    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "0");
    struct faults *faults = state_inject_faults(service);
    faults->error = error;
    for (const struct change *change = first; change < changes + COUNT(changes); change++) {
        int step = 1;
        for (bool is_struck = true; is_struck; step++) {
            amxgemm_weight_id id = start_over(service->client);
            amxgemm_client *victim = daemon_connect_once(&service->daemon);
            faults->countdown = step;
            amxgemm_status status = change->make(victim, id);
            is_struck = atomic_exchange(&faults->countdown, 0) <= 0;
            service_revive(service, SIGKILL);

            char seen[COUNT(models) + 1];
            observe(service->client, seen);
            bool is_done = status == AMXGEMM_OK || (!error && strcmp(seen, change->outcome) == 0);
            assert_string_equal(seen, is_done ? change->outcome : "11-");
            assert_int_equal(daemon_figure(&service->daemon, "damaged_weights"), 0);
            assert_int_equal(daemon_figure(&service->daemon, "lost_records"), 0);
            amxgemm_model_close(transient.handle);
            transient.handle = NULL;
            amxgemm_disconnect(victim);
        }
        assert_true(step > 5);
    }
}

static void a_crash_leaves_all_of_it_or_none(void **state)
{
    strike_each_step(*state, 0, "", changes);
}

static void so_it_does_of_a_change_to_a_lasting_and_a_transient_model(void **state)
{
    strike_each_step(*state, 0, "b", changes);
}

static void and_of_a_transient_model_that_drops_lasting_ones(void **state)
{
    strike_each_step(*state, 0, "c", &changes[COUNT(changes) - 1]);
}

static void a_failure_of_the_disk_leaves_none_of_it(void **state)
{
    strike_each_step(*state, EIO, "", changes);
}

static void a_change_that_has_failed_is_not_committed_with_the_next(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct faults *faults = state_inject_faults(service);
    transient.name = "";
    amxgemm_weight_id id = start_over(client);
    amxgemm_weight_id unrelated;
    assert_ok(publish_edition(client, "m", 3, 0, NULL));
    assert_ok(register_layer(client, "m/layer0", 3, 0, 0, &unrelated));

    faults->fails_deletions = true; /* so the journal stays */
    assert_fails(amxgemm_unregister(client, id), UNAVAILABLE, "nothing was changed");
    faults->fails_deletions = false;
    assert_ok(amxgemm_unregister(client, unrelated));
    service_revive(service, SIGKILL);
    char seen[COUNT(models) + 1];
    observe(client, seen);
    assert_string_equal(seen, "11-");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(a_crash_leaves_all_of_it_or_none),
        MANAGED_TEST(a_crash_leaves_all_of_it_or_none),
        MANAGED_STATE_TEST(a_crash_leaves_all_of_it_or_none),
        MANAGED_STATE_TEST(so_it_does_of_a_change_to_a_lasting_and_a_transient_model),
        MANAGED_STATE_TEST(and_of_a_transient_model_that_drops_lasting_ones),
        STATE_TEST(a_failure_of_the_disk_leaves_none_of_it),
        MANAGED_STATE_TEST(a_change_that_has_failed_is_not_committed_with_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
