/* Flat names, and what happens where they meet; and contents, which all names of a user share. */
#include "tests/service/harness/injury.h"
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/users.h"

#include <linux/securebits.h>
#include <sys/prctl.h>

static int64_t packed_bytes(const struct service *service)
{
    return daemon_figure(&service->daemon, "packed_bytes");
}

static amxgemm_status try_lookup(amxgemm_client *client, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    return amxgemm_lookup(client, name, &info);
}

static float value_named(amxgemm_client *client, const char *name)
{
    return value_of(client, look_up(client, name).id);
}

/* With no prefix, and the layers from `first` up to `end`. */
static amxgemm_status publish_layers(amxgemm_client *client, const char *name, int edition,
                                     int first, int end, uint32_t flags)
{
    amxgemm_draft *draft = begin_draft(client, name, "", flags);
    amxgemm_status status = AMXGEMM_OK;
    for (int layer = first; layer < end && status == AMXGEMM_OK; layer++)
        status = add_layer(draft, edition, layer);
    if (status == AMXGEMM_OK)
        return amxgemm_draft_publish(draft, NULL);
    amxgemm_draft_discard(draft);
    return status;
}

/* ---- Names ---- */

static void flat_ids_follow_the_model_while_their_shapes_stay(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    const struct layer_ids ids = flat_ids(client, "m/");
    assert_ok(publish_edition(client, "m", 2, AMXGEMM_REPLACE, NULL));
    service_revive(service, SIGKILL);
    assert_int_equal(edition_of(client, ids), 2);

    struct matrix wider = matrix_random(&service->random, AMXGEMM_F32, LAYER_N + 1, LAYER_K);
    amxgemm_weight_desc desc = desc_of("layer0", &wider, AMXGEMM_NK);
    amxgemm_draft *draft = begin_draft(client, "m", NULL, AMXGEMM_REPLACE);
    assert_ok(amxgemm_draft_add_weight(draft, &desc, 0, NULL));
    assert_ok(add_layer(draft, 3, 1));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_describe(client, ids.of[0], &info), NOT_FOUND, "no weight has ID");
    assert_int_equal(look_up(client, "m/layer0").n, LAYER_N + 1);
    assert_true(value_of(client, ids.of[1]) == layer_value(3, 1));
    assert_fails(try_lookup(client, "m/layer2"), NOT_FOUND, "no weight is named");
    matrix_destroy(&wider);
}

static void replacing_or_dropping_one_name_makes_a_new_version(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_model *old;
    assert_ok(publish_edition(client, "m", 1, 0, &old));
    const struct layer_ids ids = flat_ids(client, "m/");
    amxgemm_weight_id id;
    assert_fails(register_layer(client, "m/layer2", 7, 2, 0, NULL), EXISTS, "other content");
    assert_ok(register_layer(client, "m/layer2", 7, 2, AMXGEMM_REPLACE, &id));
    assert_int_equal(id, ids.of[2]);
    assert_ok(amxgemm_unregister(client, ids.of[0]));
    service_revive(service, SIGKILL);

    amxgemm_model *model = open_model(client, "m");
    assert_int_equal(describe_model(model).entries, MODEL_ENTRIES - 1);
    assert_true(value_of(client, find_entry(model, "layer2").weight) == layer_value(7, 2));
    assert_int_equal(edition_of_model(client, old), 1);
    amxgemm_model_close(model);
    amxgemm_model_close(old);

    for (int layer = 1; layer < MODEL_LAYERS; layer++)
        assert_ok(amxgemm_unregister(client, ids.of[layer]));
    assert_model_is_gone(client, "m");
    assert_eventually(packed_bytes(service) == 0);
    assert_eventually(manager_hear(service->setup.manager).stored == 0);
}

static void with_the_same_content_all_keep_their_claims_to_a_name(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_weight_id before;
    amxgemm_weight_id after;
    assert_ok(register_layer(client, "layer0", 1, 0, 0, &before));
    assert_ok(publish_layers(client, "a", 1, 0, 4, 0));
    assert_ok(publish_layers(client, "b", 1, 2, 6, 0));
    assert_ok(register_layer(client, "layer1", 1, 1, 0, &after));
    const struct layer_ids ids = flat_ids(client, "");
    assert_true(ids.of[0] == before && ids.of[1] == after);

    assert_ok(amxgemm_model_drop(client, "a"));
    service_revive(service, SIGKILL);
    assert_int_equal(edition_of(client, ids), 1);
    assert_ok(amxgemm_model_drop(client, "b"));
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 2);

    /* Dropping the name ends every claim, and replacing leaves only the model's. */
    assert_ok(publish_layers(client, "a", 1, 0, 2, 0));
    assert_ok(amxgemm_unregister(client, before));
    assert_fails(try_lookup(client, "layer0"), NOT_FOUND, "no weight is named");
    assert_ok(publish_layers(client, "a", 1, 1, 2, AMXGEMM_REPLACE));
    assert_int_equal(look_up(client, "layer1").id, after);
    assert_ok(amxgemm_model_drop(client, "a"));
    assert_eventually(packed_bytes(service) == 0);
}

static void with_other_content_a_name_is_refused_or_taken_over(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(register_layer(client, "layer0", 1, 0, 0, NULL));
    assert_ok(publish_layers(client, "covered", 1, 1, 3, 0));
    assert_ok(publish_layers(client, "overlapped", 1, 3, 6, 0));
    const struct layer_ids ids = flat_ids(client, "");
    assert_fails(publish_layers(client, "new", 2, 0, 4, 0), EXISTS, "\"layer0\" already holds");
    assert_ok(publish_layers(client, "new", 2, 0, 4, AMXGEMM_REPLACE));

    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        assert_true(value_of(client, ids.of[layer]) == layer_value(layer < 4 ? 2 : 1, layer));
    amxgemm_model *model;
    assert_fails(amxgemm_model_open(client, "covered", 0, &model), NOT_FOUND, "no model");
    model = open_model(client, "overlapped");
    assert_true(value_of(client, find_entry(model, "layer3").weight) == layer_value(1, 3));
    amxgemm_model_close(model);

    assert_ok(amxgemm_model_drop(client, "new"));
    service_revive(service, SIGKILL);
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 2);
    assert_ok(publish_layers(client, "overlapped", 1, 3, 6, 0));
    assert_true(value_named(client, "layer3") == layer_value(1, 3));
}

static void a_lasting_replacement_of_a_transient_models_name_lasts(void **state)
{
    const struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_TRANSIENT, &model));
    assert_ok(register_layer(service->client, "m/layer1", 2, 1, AMXGEMM_REPLACE, NULL));
    amxgemm_model_close(model);
    assert_model_is_gone(service->client, "m");
    assert_true(value_named(service->client, "m/layer1") == layer_value(2, 1));
}

static void a_name_that_is_taken_during_a_draft_fails_it_whole(void **state)
{
    const struct service *service = *state;
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, 0);
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        assert_ok(add_layer(draft, 1, layer));
    assert_ok(register_layer(service->client, "m/layer4", 2, 4, 0, NULL));
    assert_fails(amxgemm_draft_publish(draft, NULL), EXISTS, "\"m/layer4\" already holds");
    assert_model_is_gone(service->client, "m");
    assert_int_equal(packed_bytes(service), look_up(service->client, "m/layer4").packed_bytes);
}

/* ---- Contents ---- */

static void equal_content_is_stored_once_whatever_its_names(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(publish_edition(client, "base", 1, 0, NULL));
    const int64_t base_bytes = packed_bytes(service);
    const int64_t layer_bytes = (int64_t)look_up(client, "base/layer0").packed_bytes;
    amxgemm_weight_id loose;
    assert_ok(register_layer(client, "loose", 1, 0, 0, &loose));
    assert_eventually(packed_bytes(service) == base_bytes);
    assert_int_equal(daemon_figure(&service->daemon, "deduplicated_bytes"), layer_bytes);

    int64_t packings = daemon_figure(&service->daemon, "packings");
    amxgemm_draft *draft = begin_draft(client, "tuned", NULL, 0);
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        assert_ok(add_layer(draft, layer == 5 ? 2 : 1, layer));
    assert_ok(add_other_entries(draft, 1));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    assert_int_equal(daemon_figure(&service->daemon, "packings"), packings + 1);
    const int64_t manifest_bytes = 4096;
    assert_int_equal(packed_bytes(service), base_bytes + layer_bytes + manifest_bytes);

    service_revive(service, SIGKILL);
    assert_int_equal(packed_bytes(service), base_bytes + layer_bytes + manifest_bytes);
    assert_ok(amxgemm_model_drop(client, "base"));
    assert_eventually(packed_bytes(service) == base_bytes);
    assert_true(value_named(client, "tuned/layer3") == layer_value(1, 3));
    assert_ok(amxgemm_model_drop(client, "tuned"));
    assert_eventually(packed_bytes(service) == layer_bytes);
    assert_true(value_of(client, loose) == layer_value(1, 0));
}

static void a_full_store_takes_what_it_has_and_can_be_emptied(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    char limit[32];
    snprintf(limit, sizeof limit, "%ld", packed_bytes(service));
    service->setup = daemon_setup_with(service->setup, "--memory-limit", limit);
    service_revive(service, SIGTERM);

    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    assert_ok(register_layer(client, "alias", 1, 3, 0, NULL));
    assert_fails(register_layer(client, "more", 2, 3, 0, NULL), LIMIT, "--memory-limit");
    assert_fails(publish_edition(client, "m", 2, AMXGEMM_REPLACE, NULL), LIMIT, "--memory-limit");
    assert_int_equal(current_edition(client, "m"), 1);
    assert_ok(amxgemm_unregister(client, look_up(client, "m/layer0").id));
    assert_ok(register_layer(client, "more", 2, 3, 0, NULL));
}

static void names_are_limited_too(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", "names=3"));
    for (char name[] = "a"; name[0] <= 'c'; name[0]++)
        assert_ok(register_layer(service->client, name, 1, 0, 0, NULL));
    assert_fails(register_layer(service->client, "d", 1, 0, 0, NULL), LIMIT, "--user-limit names");
    assert_fails(amxgemm_model_drop(service->client, "m"), NOT_FOUND, "no model is named");
}

static void ops_on_equal_content_merge(void **state)
{
    const struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    struct layer_ids ids = flat_ids(service->client, "m/");
    amxgemm_model *model = open_model(service->client, "m");
    ids.of[1] = find_entry(model, "layer0").weight;
    assert_ok(register_layer(service->client, "loose", 1, 0, 0, &ids.of[2]));

    float a[LAYER_K] = {1};
    float c[3][LAYER_N];
    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket tickets[COUNT(c)];
    for (size_t i = 0; i < COUNT(c); i++) {
        struct matrix a_view = matrix_view(a, AMXGEMM_F32, 1, LAYER_K, 0);
        struct matrix c_view = matrix_view(c[i], AMXGEMM_F32, 1, LAYER_N, 0);
        amxgemm_op op = op_of(ids.of[i], &a_view, &c_view);
        tickets[i] = submit_one(service->client, &op);
    }
    int64_t merged = daemon_figure(&service->daemon, "merged_ops");
    assert_ok(amxgemm_cancel(service->client, obstacle));
    for (size_t i = 0; i < COUNT(c); i++) {
        assert_ok(amxgemm_wait(service->client, tickets[i], -1));
        assert_true(c[i][0] == layer_value(1, 0));
    }
    assert_true(daemon_figure(&service->daemon, "merged_ops") >= merged + 2);
    amxgemm_model_close(model);
}

static void a_draft_takes_a_held_weight_as_it_would_the_values(void **state)
{
    const struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_entry entry = {sizeof entry, "layer0", .type = "F32"};
    amxgemm_draft *draft = begin_draft(client, "m", "", 0);
    assert_ok(register_layer(client, NULL, 1, 0, 0, &entry.weight));
    assert_fails(amxgemm_draft_add_held(draft, &entry), INVALID, "is unnamed");
    assert_ok(register_layer(client, "loose", 1, 0, 0, &entry.weight));
    assert_ok(amxgemm_draft_add_held(draft, &entry));
    assert_ok(amxgemm_unregister(client, entry.weight));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    assert_ok(publish_layers(client, "m", 1, 0, 1, 0));
    assert_true(value_named(client, "layer0") == layer_value(1, 0));
}

/* ---- Users ---- */

static struct {
    struct layer_ids private_ids;
    uint64_t private_version;
} roots;

static void be_a_stranger(amxgemm_client *client, const struct problem *unused)
{
    (void)unused;
    amxgemm_model *model;
    assert_model_is_gone(client, "private");
    assert_fails(amxgemm_model_open(client, "private", roots.private_version, &model), NOT_FOUND,
                 "neither current nor open");
    assert_fails(try_edition(client, roots.private_ids, &(int){0}), NOT_FOUND, "no weight has ID");
    assert_fails(publish_edition(client, "mine", 1, AMXGEMM_PUBLIC, NULL), DENIED, "for root");

    assert_int_equal(current_edition(client, "public"), 1);
    assert_fails(amxgemm_model_drop(client, "public"), DENIED, "only by user 0");
    amxgemm_entry entry = {sizeof entry, "w", .weight = look_up(client, "public/layer0").id};
    assert_fails(amxgemm_unregister(client, entry.weight), DENIED, "public model \"public\"");
    amxgemm_draft *draft = begin_draft(client, "mine", NULL, 0);
    assert_fails(amxgemm_draft_add_held(draft, &entry), DENIED, "is user 0's");
    amxgemm_draft_discard(draft);

    assert_ok(publish_edition(client, "public", 2, 0, NULL));
    assert_int_equal(current_edition(client, "public"), 2);
    assert_ok(amxgemm_model_drop(client, "public"));
    assert_ok(publish_edition(client, "mine", 1, 0, NULL));
}

static void users_share_public_models_but_no_contents(void **state)
{
    const struct service *service = *state;
    open_to_all_users(service);
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "private", 1, 0, &model));
    const int64_t one_bytes = packed_bytes(service);
    assert_ok(publish_edition(service->client, "public", 1, AMXGEMM_PUBLIC, NULL));
    const int64_t both_bytes = packed_bytes(service);
    assert_int_equal(both_bytes, one_bytes + 4096);
    roots.private_ids = pinned_ids(model);
    roots.private_version = describe_model(model).version;

    act_as(ALICE, be_a_stranger, service, NULL);
    assert_eventually(packed_bytes(service) == both_bytes + one_bytes);
    assert_int_equal(current_edition(service->client, "public"), 1);
    amxgemm_model_close(model);
}

/* The build may be out of that user's reach, so root's rights last until the exec. */
static void become_alice(void)
{
    require(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0 &&
            setresuid(ALICE, ALICE, ALICE) == 0);
}

static void publish_in_public(amxgemm_client *client, const struct problem *unused)
{
    (void)unused;
    assert_ok(publish_edition(client, "m", 1, AMXGEMM_PUBLIC, NULL));
    assert_ok(register_layer(client, "loose", 2, 0, AMXGEMM_PUBLIC, NULL));
}

static void a_second_publisher_keeps_open_versions_whole_and_mends(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    open_to_all_users(service);
    service->setup.before_exec = become_alice;
    service_revive(service, SIGTERM);
    act_as(ALICE, publish_in_public, service, NULL);
    daemon_kill(&service->daemon);
    struct manager *manager = service->setup.manager;
    stored_injure(&manager->stored[manager_hear(manager).stored - 1],
                  (struct memfd_injury){.at = AT_PAYLOAD, .bits = 1});
    service_revive(service, SIGKILL);

    amxgemm_model *model = open_model(client, "m");
    publish_in_public(client, NULL);
    assert_int_equal(edition_of_model(client, model), 1);
    assert_true(value_named(client, "loose") == layer_value(2, 0));
    assert_ok(amxgemm_model_drop(client, "m"));
    publish_in_public(client, NULL);
    assert_int_equal(edition_of_model(client, model), 1);
    assert_int_equal(current_edition(client, "m"), 1);
    amxgemm_model_close(model);
    daemon_kill(
        &service->daemon); /* a leak check cannot trace a process that has changed its user */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(flat_ids_follow_the_model_while_their_shapes_stay),
        MANAGED_TEST(replacing_or_dropping_one_name_makes_a_new_version),
        MANAGED_TEST(with_the_same_content_all_keep_their_claims_to_a_name),
        MANAGED_TEST(with_other_content_a_name_is_refused_or_taken_over),
        SERVICE_TEST(a_lasting_replacement_of_a_transient_models_name_lasts),
        SERVICE_TEST(a_name_that_is_taken_during_a_draft_fails_it_whole),
        MANAGED_TEST(equal_content_is_stored_once_whatever_its_names),
        MANAGED_TEST(a_full_store_takes_what_it_has_and_can_be_emptied),
        SERVICE_TEST(names_are_limited_too),
        SERVICE_TEST(ops_on_equal_content_merge),
        SERVICE_TEST(a_draft_takes_a_held_weight_as_it_would_the_values),
        SERVICE_TEST(users_share_public_models_but_no_contents),
        MANAGED_TEST(a_second_publisher_keeps_open_versions_whole_and_mends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
