/* Publishing, opening, reading, listing and dropping a model. */
#include "tests/service/harness/known_model.h"

static int64_t figure(const struct service *service, const char *name)
{
    return daemon_figure(&service->daemon, name);
}

static void an_open_model_has_its_entries_in_order(void **state)
{
    const struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, 0, &model));
    amxgemm_model_info info = describe_model(model);
    assert_string_equal(info.name, "m");
    assert_string_equal(info.prefix, "m/");
    assert_int_equal(info.owner, geteuid());
    assert_int_equal(edition_of_model(service->client, model), 1);
    assert_int_equal(edition_of(service->client, flat_ids(service->client, "m/")), 1);

    uint64_t bytes = 0;
    const char *previous = "";
    amxgemm_entry entry = amxgemm_entry_init();
    for (int64_t i = 0; i < info.entries; i++, previous = entry.name) {
        assert_ok(amxgemm_model_entry(model, i, &entry));
        assert_true(strcmp(previous, entry.name) < 0);
        assert_int_equal(entry.weight != 0, entry.kind == AMXGEMM_ENTRY_WEIGHT);
        bytes += entry.bytes;
    }
    assert_int_equal(bytes, info.bytes);
    entry = find_entry(model, "table");
    assert_true(entry.kind == AMXGEMM_ENTRY_TENSOR && entry.rank == 2 && entry.shape[0] == 100);
    assert_string_equal(entry.type, "U8");
    assert_string_equal(find_entry(model, "config.json").type, "");
    assert_int_equal(find_entry(model, "layer0").bytes,
                     look_up(service->client, "m/layer0").packed_bytes);
    amxgemm_model_close(model);
}

static void a_weight_keeps_the_shape_and_type_that_it_was_given_with(void **state)
{
    struct service *service = *state;
    struct matrix w = matrix_random(&service->random, AMXGEMM_BF16, 64, 24);
    amxgemm_weight_desc descs[3];
    for (size_t i = 0; i < COUNT(descs); i++)
        descs[i] = desc_of("stack", &w, AMXGEMM_NK);
    amxgemm_weight_desc transposed = desc_of("kn", &w, AMXGEMM_KN);
    transposed.store_as = AMXGEMM_S8;
    amxgemm_weight_info info = amxgemm_weight_info_init();
    amxgemm_draft *draft = begin_draft(service->client, "m", "", 0);
    assert_ok(amxgemm_draft_add_weight(draft, descs, COUNT(descs), NULL));
    assert_ok(amxgemm_draft_add_weight(draft, &transposed, 0, &info));
    amxgemm_model *model;
    assert_ok(amxgemm_draft_publish(draft, &model));

    amxgemm_entry kn = find_entry(model, "kn");
    assert_true(kn.layout == AMXGEMM_KN && kn.rank == 2 && kn.shape[0] == 64 && kn.shape[1] == 24);
    assert_string_equal(kn.type, "BF16");
    assert_true(kn.weight == info.id && info.dtype == AMXGEMM_S8 && info.n == 24);
    amxgemm_entry stack = find_entry(model, "stack");
    assert_true(stack.rank == 3 && stack.shape[0] == 3 && stack.shape[1] == 64);
    assert_int_equal(look_up(service->client, "stack").experts, 3);

    uint8_t hash[16];
    assert_ok(amxgemm_hash(service->client, &transposed, 0, hash));
    assert_memory_equal(hash, info.content_hash, sizeof hash);
    amxgemm_model_close(model);
    matrix_destroy(&w);
}

static void tensors_of_any_size_are_read_back_in_any_range(void **state)
{
    struct service *service = *state;
    static const int64_t sizes[] = {0, 1, 4096, 4097, (9 << 20) + 3};
    struct matrix data = matrix_create(AMXGEMM_U8, 1, sizes[COUNT(sizes) - 1], 0, 0);
    struct matrix read = matrix_clone(&data);
    matrix_randomise(&data, &service->random);
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        amxgemm_entry entry = {sizeof entry, (char[]){(char)('a' + i), '\0'}, AMXGEMM_ENTRY_TENSOR,
                               .bytes = sizes[i]};
        assert_ok(amxgemm_draft_add_bytes(draft, &entry, data.data));
    }
    amxgemm_model *model;
    assert_ok(amxgemm_draft_publish(draft, &model));
    assert_true(figure(service, "packed_bytes") > data.columns);

    for (int round = 0; round < 3; round++, service_revive(service, SIGKILL)) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            const char name[] = {(char)('a' + i), '\0'};
            int64_t from = round ? random_between(&service->random, 0, sizes[i]) : 0;
            assert_ok(amxgemm_model_read(model, name, from, sizes[i] - from, read.data));
            assert_int_equal(memcmp(read.data, data.data + from, sizes[i] - from), 0);
            assert_fails(amxgemm_model_read(model, name, 1, sizes[i], read.data), INVALID,
                         "pass the end");
        }
    }
    amxgemm_model_close(model);
    matrix_destroy(&data);
    matrix_destroy(&read);
}

static void a_draft_is_invisible_and_goes_with_its_process(void **state)
{
    const struct service *service = *state;
    pid_t loader = child_fork();
    if (loader == 0) {
        amxgemm_draft *draft = begin_draft(daemon_connect(&service->daemon), "m", NULL, 0);
        assert_ok(add_layer(draft, 1, 0));
        assert_ok(add_other_entries(draft, 1));
        raise(SIGSTOP);
    }
    child_await_stop(loader);
    assert_model_is_gone(service->client, "m");
    assert_int_equal(figure(service, "weights"), 0);
    assert_true(figure(service, "packed_bytes") > 0);

    kill(loader, SIGKILL);
    child_wait(loader);
    assert_eventually(figure(service, "packed_bytes") == 0);
    assert_eventually(manager_hear(service->setup.manager).stored == 0);
}

static void a_draft_fails_whole_when_its_daemon_dies(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    int64_t bytes = figure(service, "packed_bytes");
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, AMXGEMM_REPLACE);
    assert_ok(add_layer(draft, 2, 0));
    service_revive(service, SIGKILL);
    assert_fails(add_layer(draft, 2, 1), INTERRUPTED, "the draft was lost");
    assert_fails(amxgemm_draft_publish(draft, NULL), INTERRUPTED, "\"layer0\" was lost");
    assert_int_equal(current_edition(service->client, "m"), 1);
    assert_int_equal(figure(service, "packed_bytes"), bytes);
}

static void the_same_entries_are_the_same_version_and_others_need_replace(void **state)
{
    const struct service *service = *state;
    amxgemm_model *first;
    amxgemm_model *again;
    assert_ok(publish_edition(service->client, "m", 1, 0, &first));
    assert_ok(publish_edition(service->client, "m", 1, 0, &again));
    assert_int_equal(describe_model(again).version, describe_model(first).version);
    assert_int_equal(figure(service, "packings"), MODEL_LAYERS);

    assert_fails(publish_edition(service->client, "m", 2, 0, NULL), EXISTS,
                 "already holds other content");
    amxgemm_draft *fewer = begin_draft(service->client, "m", NULL, 0);
    assert_ok(add_layer(fewer, 1, 0));
    assert_fails(amxgemm_draft_publish(fewer, NULL), EXISTS, "model \"m\" already holds other");
    assert_int_equal(figure(service, "packings"), MODEL_LAYERS);
    assert_int_equal(current_edition(service->client, "m"), 1);
    amxgemm_model_close(first);
    amxgemm_model_close(again);
}

static void an_open_version_lasts_until_its_last_closing(void **state)
{
    const struct service *service = *state;
    amxgemm_client *client = service->client;
    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    int64_t bytes = figure(service, "packed_bytes");
    amxgemm_model *old = open_model(client, "m");
    amxgemm_model *twin = open_model(client, "m");
    const uint64_t version = describe_model(old).version;
    const struct layer_ids pinned = pinned_ids(old);
    assert_fails(amxgemm_unregister(client, pinned.of[0]), INVALID, "drop the model");

    assert_ok(publish_edition(client, "m", 2, AMXGEMM_REPLACE, NULL));
    assert_int_equal(current_edition(client, "m"), 2);
    assert_ok(amxgemm_model_drop(client, "m"));
    assert_model_is_gone(client, "m");
    assert_fails(amxgemm_model_drop(client, "m"), NOT_FOUND, "no model is named \"m\"");
    amxgemm_model_close(twin);
    assert_int_equal(figure(service, "packed_bytes"), bytes);
    assert_int_equal(edition_of_model(client, old), 1);

    amxgemm_client *other = daemon_connect(&service->daemon);
    assert_ok(amxgemm_model_open(other, "m", version, &twin));
    amxgemm_model_close(old);
    assert_int_equal(edition_of_model(other, twin), 1);
    amxgemm_model_close(twin);
    assert_eventually(figure(service, "packed_bytes") == 0);
    assert_fails(try_edition(client, pinned, &(int){0}), NOT_FOUND, "no weight has ID");
    assert_fails(amxgemm_model_open(other, "m", version, &twin), NOT_FOUND, "neither current nor");
    amxgemm_disconnect(other);
}

static void a_transient_model_goes_when_no_version_is_open(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_model *first;
    assert_ok(publish_edition(client, "m", 1, AMXGEMM_TRANSIENT, &first));
    assert_int_equal(describe_model(first).flags, AMXGEMM_TRANSIENT);
    assert_ok(publish_edition(client, "m", 2, AMXGEMM_TRANSIENT | AMXGEMM_REPLACE, NULL));
    service_revive(service, SIGKILL);
    assert_int_equal(current_edition(client, "m"), 2);
    amxgemm_model_close(first);
    assert_model_is_gone(client, "m");
    assert_eventually(figure(service, "packed_bytes") == 0);

    assert_ok(publish_edition(client, "m", 1, AMXGEMM_TRANSIENT, &first));
    assert_ok(publish_edition(client, "m", 1, 0, NULL));
    assert_ok(publish_edition(client, "m", 1, AMXGEMM_TRANSIENT, NULL));
    assert_int_equal(edition_of_model(client, first), 1);
    amxgemm_model_close(first);
    service_revive(service, SIGKILL);
    assert_int_equal(current_edition(client, "m"), 1);
}

static void extending_keeps_the_other_entries(void **state)
{
    const struct service *service = *state;
    amxgemm_client *client = service->client;
    for (int layer = 0; layer < MODEL_LAYERS; layer++) {
        amxgemm_draft *draft = begin_draft(client, "m", NULL, AMXGEMM_EXTEND);
        assert_ok(add_layer(draft, 1, layer));
        assert_ok(add_other_entries(draft, 1));
        assert_ok(amxgemm_draft_publish(draft, NULL));
    }
    assert_ok(publish_edition(client, "m", 1, 0, NULL)); /* so it is the very same version */

    amxgemm_draft *draft = begin_draft(client, "m", NULL, AMXGEMM_EXTEND);
    assert_ok(add_other_entries(draft, 2));
    assert_fails(amxgemm_draft_publish(draft, NULL), EXISTS, "\"config.json\" already holds other");
    draft = begin_draft(client, "m", "other/", AMXGEMM_EXTEND);
    assert_ok(add_layer(draft, 1, 0));
    assert_fails(amxgemm_draft_publish(draft, NULL), EXISTS, "has another prefix");

    draft = begin_draft(client, "m", NULL, AMXGEMM_EXTEND | AMXGEMM_REPLACE);
    assert_ok(add_layer(draft, 2, 3));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    struct layer_ids ids = flat_ids(client, "m/");
    assert_true(value_of(client, ids.of[3]) == layer_value(2, 3));
    assert_true(value_of(client, ids.of[2]) == layer_value(1, 2));
}

static int note_name(const amxgemm_model_info *info, void *names)
{
    assert_int_equal(info->entries, MODEL_ENTRIES);
    snprintf(strchr(names, '\0'), 16, "%s ", info->prefix);
    return strcmp(info->name, "stop") == 0;
}

static void the_list_has_the_current_versions_until_it_is_stopped(void **state)
{
    const struct service *service = *state;
    const char *const names[] = {"b", "dropped", "a", "stop", "never"};
    for (size_t i = 0; i < COUNT(names); i++)
        assert_ok(publish_edition(service->client, names[i], 1, 0, NULL));
    amxgemm_model *dropped = open_model(service->client, "dropped");
    assert_ok(amxgemm_model_drop(service->client, "dropped"));
    char seen[128] = "";
    assert_ok(amxgemm_model_list(service->client, note_name, seen));
    assert_string_equal(seen, "b/ a/ stop/ ");

    json_t *page = daemon_report(&service->daemon, WIRE_MODELS);
    json_int_t weights;
    json_int_t older;
    require(json_unpack(page, "{s:[{s:I},{s:n,s:I}]}", "models", "weights", &weights, "version",
                        "older_versions", &older) == 0);
    assert_true(weights == MODEL_LAYERS && older == 1 && figure(service, "models") == 4);
    json_decref(page);
    amxgemm_model_close(dropped);
}

static void a_forked_child_can_close_and_discard_without_disturbing_its_parent(void **state)
{
    const struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_TRANSIENT, &model));
    amxgemm_draft *draft = begin_draft(service->client, "d", NULL, 0);
    assert_ok(add_layer(draft, 2, 0));
    pid_t child = child_fork();
    if (child == 0) {
        assert_int_equal(edition_of(daemon_connect(&service->daemon), pinned_ids(model)), 1);
        assert_fails(amxgemm_model_read(model, "norm", 0, 1, (char[1]){0}), INVALID, "fork");
        amxgemm_disconnect(service->client);
        amxgemm_model_close(model);
        amxgemm_draft_discard(draft);
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    assert_int_equal(edition_of_model(service->client, model), 1);
    assert_ok(amxgemm_draft_publish(draft, NULL));
    amxgemm_model_close(model);
}

static void bad_entries_are_refused_and_the_draft_carries_on(void **state)
{
    static const struct mistake mistakes[] = {
        MISTAKE(amxgemm_entry, name, 0, INVALID, "the name is NULL"),
        MISTAKE(amxgemm_entry, kind, AMXGEMM_ENTRY_WEIGHT, INVALID, "kind 1 is neither"),
        MISTAKE(amxgemm_entry, rank, 9, INVALID, "rank 9 is outside 0 to 8"),
        MISTAKE(amxgemm_entry, shape[0], -1, INVALID, "shape[0] is -1"),
        MISTAKE(amxgemm_entry, bytes, -1, INVALID, "more than any memory holds"),
        MISTAKE(amxgemm_entry, bytes, INT64_C(1) << 50, INVALID, "outside mapped memory"),
        MISTAKE(amxgemm_entry, reserved, 1, UNSUPPORTED, "reserved"),
        MISTAKE(amxgemm_entry, struct_size, 8, INVALID, "amxgemm_entry_init"),
    };
    const struct service *service = *state;
    char prefix[1020] = "";
    memset(prefix, 'p', sizeof prefix - 1);
    amxgemm_draft *draft = begin_draft(service->client, "m", prefix, 0);
    const amxgemm_entry good = {sizeof good, "t", AMXGEMM_ENTRY_TENSOR, 1, {1}, "OWN", .bytes = 1};
    for (const struct mistake *m = mistakes; m < mistakes + COUNT(mistakes); m++) {
        amxgemm_entry entry = good;
        mistake_make(m, &entry);
        assert_refused_for(amxgemm_draft_add_bytes(draft, &entry, "x"), m);
    }
    assert_fails(add_layer(draft, 1, 0), LIMIT, "with the prefix, the name has 1025 bytes");
    assert_ok(amxgemm_draft_add_bytes(draft, &good, "x"));
    assert_fails(amxgemm_draft_add_bytes(draft, &good, "x"), EXISTS, "\"t\" already");
    amxgemm_model *model;
    assert_ok(amxgemm_draft_publish(draft, &model));
    amxgemm_entry entry = amxgemm_entry_init();
    assert_fails(amxgemm_model_entry(model, 1, &entry), INVALID, "outside the model's 1 entries");
    assert_fails(amxgemm_model_find(model, "u", &entry), NOT_FOUND, "no entry named \"u\"");
    amxgemm_model_close(model);

    draft = begin_draft(service->client, "latin", "caf\xE9", 0);
    assert_fails(amxgemm_draft_publish(draft, NULL), INVALID, "not UTF-8");
    amxgemm_model_desc desc = {sizeof desc, "m", .flags = 16};
    assert_fails(amxgemm_draft_begin(service->client, &desc, &draft), UNSUPPORTED, "flags 0x10");
}

static void a_model_may_have_more_entries_than_there_are_slots(void **state)
{
    struct service *service = *state;
    const int count = 40000;
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, 0);
    char name[16];
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "%d", i);
        amxgemm_entry entry = {sizeof entry, name, AMXGEMM_ENTRY_TENSOR, .bytes = sizeof i};
        assert_ok(amxgemm_draft_add_bytes(draft, &entry, &i));
    }
    assert_ok(amxgemm_draft_publish(draft, NULL));
    service_revive(service, SIGKILL);
    amxgemm_model *model = open_model(service->client, "m");
    for (int i = 0, read; i < count; i++) {
        snprintf(name, sizeof name, "%d", i);
        assert_ok(amxgemm_model_read(model, name, 0, sizeof read, &read));
        assert_int_equal(read, i);
    }
    amxgemm_model_close(model);
}

static void a_tensor_of_the_wrong_size_and_an_empty_draft_are_refused(void **state)
{
    struct service *service = *state;
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, AMXGEMM_REPLACE);
    amxgemm_entry entry = amxgemm_entry_init();
    entry.name = "t";
    entry.kind = AMXGEMM_ENTRY_TENSOR;
    entry.type = "F32";
    entry.rank = 1;
    entry.shape[0] = 4096;
    entry.bytes = 8;
    assert_fails(amxgemm_draft_add_bytes(draft, &entry, "12345678"), INVALID,
                 "bytes is 8, but F32 of that shape has 16384");
    assert_fails(amxgemm_draft_publish(draft, NULL), INVALID, "has no entries");
    assert_int_equal(current_edition(service->client, "m"), 1);
}

struct listing {
    amxgemm_client *client;
    char seen[8];
};

/* The list stops at "c" just as that goes, and at "f" just as that is replaced. */
static int disturb_the_next(const amxgemm_model_info *info, void *context)
{
    struct listing *listing = context;
    listing->seen[strlen(listing->seen)] = info->name[0];
    if (info->name[0] == 'b')
        assert_ok(amxgemm_model_drop(listing->client, "c"));
    if (info->name[0] == 'e')
        assert_ok(publish_edition(listing->client, "f", 2, AMXGEMM_REPLACE, NULL));
    return 0;
}

static void a_list_goes_on_from_where_it_stopped_whatever_happens_there(void **state)
{
    struct service *service = *state;
    for (char name[] = "a"; name[0] <= 'g'; name[0]++)
        assert_ok(publish_edition(service->client, name, 1, 0, NULL));
    struct listing listing = {.client = service->client};
    assert_ok(amxgemm_model_list(service->client, disturb_the_next, &listing));
    assert_string_equal(listing.seen, "abdefg");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(an_open_model_has_its_entries_in_order),
        SERVICE_TEST(a_weight_keeps_the_shape_and_type_that_it_was_given_with),
        MANAGED_TEST(tensors_of_any_size_are_read_back_in_any_range),
        MANAGED_TEST(a_draft_is_invisible_and_goes_with_its_process),
        MANAGED_TEST(a_draft_fails_whole_when_its_daemon_dies),
        SERVICE_TEST(the_same_entries_are_the_same_version_and_others_need_replace),
        SERVICE_TEST(an_open_version_lasts_until_its_last_closing),
        MANAGED_TEST(a_transient_model_goes_when_no_version_is_open),
        SERVICE_TEST(extending_keeps_the_other_entries),
        SERVICE_TEST(the_list_has_the_current_versions_until_it_is_stopped),
        SERVICE_TEST(a_forked_child_can_close_and_discard_without_disturbing_its_parent),
        SERVICE_TEST(bad_entries_are_refused_and_the_draft_carries_on),
        MANAGED_TEST(a_model_may_have_more_entries_than_there_are_slots),
        SERVICE_TEST(a_list_goes_on_from_where_it_stopped_whatever_happens_there),
        SERVICE_TEST(a_tensor_of_the_wrong_size_and_an_empty_draft_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
