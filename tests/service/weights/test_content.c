/* What makes two weights the same, and that all of it outlives the daemon, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

/* Both are odd, so that S4 rows end in half a byte in either layout. */
enum {
    N = 37,
    K = 261
};

static void layout_stride_and_padding_are_not_content(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct known_weight w = known_weight_create(&service->random, weight_kinds[i], N, K);
        known_weight_register_as(service->client, &service->random, &w, "w", 0);
        for (int round = 0; round < 6; round++) {
            struct matrix memory;
            amxgemm_weight_desc desc =
                known_weight_describe(&w, &service->random, round % 2, &memory);
            desc.name = "w";
            desc.store_as = round < 3 ? 0 : desc.dtype;
            assert_int_equal(register_desc(service->client, desc), w.id);
            matrix_destroy(&memory);
        }
        assert_int_equal(daemon_figure(&service->daemon, "packings"), i + 1);
        assert_ok(amxgemm_unregister(service->client, w.id));
        known_weight_destroy(&w);
    }
}

/* From the weight named "w". */
static void assert_differs(amxgemm_client *client, amxgemm_weight_desc desc)
{
    desc.name = "w";
    assert_fails(amxgemm_register(client, &desc, &(amxgemm_weight_id){0}), EXISTS, "");
    desc.name = "other";
    amxgemm_weight_id id = register_desc(client, desc);
    amxgemm_weight_info first = look_up(client, "w");
    amxgemm_weight_info other = look_up(client, "other");
    assert_memory_not_equal(first.content_hash, other.content_hash, sizeof first.content_hash);
    assert_ok(amxgemm_unregister(client, id));
}

static void assert_last_element_counts(amxgemm_client *client, amxgemm_weight_desc desc,
                                       const struct matrix *part)
{
    char *low_byte = part->data + matrix_bytes(part) - element_bytes(part->dtype);
    *low_byte ^= 1;
    assert_differs(client, desc);
    *low_byte ^= 1;
}

static void check_what_counts(struct service *service, amxgemm_dtype dtype)
{
    amxgemm_client *client = service->client;
    struct weight_kind kind = {dtype, 160, true, true};
    struct known_weight w = known_weight_create(&service->random, kind, N, K);
    struct matrix memory;
    amxgemm_weight_desc desc = known_weight_describe(&w, &service->random, AMXGEMM_NK, &memory);
    desc.name = "w";
    amxgemm_weight_id id = register_desc(client, desc);

    assert_last_element_counts(client, desc, &memory);
    assert_last_element_counts(client, desc, &w.scales);
    assert_last_element_counts(client, desc, &w.zero_points);
    amxgemm_weight_desc changed[] = {desc, desc, desc, desc};
    changed[0].scales = NULL;
    changed[1].zero_points = NULL;
    changed[2].group_size = 192; /* as many groups as before */
    changed[3].store_as = AMXGEMM_F32;
    changed[3].activation_bits = 0;
    for (size_t i = 0; i < COUNT(changed); i++)
        assert_differs(client, changed[i]);

    assert_int_equal(register_desc(client, desc), id);
    assert_ok(amxgemm_unregister(client, id));
    matrix_destroy(&memory);
    known_weight_destroy(&w);
}

static void scales_zero_points_and_groups_are_content(void **state)
{
    check_what_counts(*state, AMXGEMM_S8);
    check_what_counts(*state, AMXGEMM_S4);
}

static void how_floats_are_stored_is_content(void **state)
{
    struct service *service = *state;
    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, N, K);
    amxgemm_weight_desc desc = desc_of("w", &w, AMXGEMM_NK);
    desc.store_as = AMXGEMM_S8;
    amxgemm_weight_id id = register_desc(service->client, desc);

    amxgemm_weight_desc changed[] = {desc, desc, desc, desc};
    changed[0].store_as = 0;
    changed[1].store_as = AMXGEMM_BF16;
    changed[2].store_as = AMXGEMM_S4;
    changed[3].group_size = 64;
    for (size_t i = 0; i < COUNT(changed); i++)
        assert_differs(service->client, changed[i]);

    struct matrix kn = transpose_of(&service->random, &w);
    desc = desc_of("w", &kn, AMXGEMM_KN);
    desc.store_as = AMXGEMM_S8;
    assert_int_equal(register_desc(service->client, desc), id);
    matrix_destroy(&kn);
    matrix_destroy(&w);
}

static void a_replacement_may_be_grouped_differently(void **state)
{
    struct service *service = *state;
    amxgemm_weight_id id = 0;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        if (weight_kinds[i].dtype != AMXGEMM_S8)
            continue;
        struct known_weight w = known_weight_create(&service->random, weight_kinds[i], N, K);
        struct matrix memory;
        amxgemm_weight_desc desc = known_weight_describe(&w, &service->random, AMXGEMM_NK, &memory);
        desc.name = "w";
        desc.flags = AMXGEMM_REPLACE;
        w.id = register_desc(service->client, desc);
        id = id ? id : w.id;
        assert_int_equal(w.id, id);
        assert_int_equal(look_up(service->client, "w").group_size, w.kind.group_size);

        struct layer layer = layer_random(&service->random, &w, 3);
        assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
        matrix_destroy(&memory);
        known_weight_destroy(&w);
    }
}

/* A named weight, and what it gave before any restart. */
struct kept {
    char name[2];
    amxgemm_dtype store_as;
    struct known_weight w;
    amxgemm_weight_info info;
    struct layer layer;
    struct matrix c, values;
};

static void kept_create(struct service *service, struct kept *kept, struct weight_kind kind)
{
    struct random *random = &service->random;
    kept->w = known_weight_create(random, kind, N, K);
    known_weight_register_as(service->client, random, &kept->w, kept->name, kept->store_as);
    kept->info = look_up(service->client, kept->name);
    kept->values = known_weight_read_back(service->client, &kept->w);

    /* An unsigned A also needs the sums of the channels. */
    amxgemm_dtype a_dtype = kept->info.dtype == AMXGEMM_S8 ? AMXGEMM_U8 : AMXGEMM_F32;
    kept->layer = layer_create(random, &kept->w, a_dtype, AMXGEMM_F32, 3);
    assert_ok(amxgemm_matmul(service->client, &kept->layer.op));
    kept->c = matrix_clone(&kept->layer.c);
}

static void kept_check(struct service *service, struct kept *kept)
{
    layer_reset(&kept->layer);
    assert_ok(amxgemm_matmul(service->client, &kept->layer.op));
    assert_true(matrix_has_same_bits(&kept->layer.c, &kept->c));

    struct matrix values = known_weight_read_back(service->client, &kept->w);
    assert_true(matrix_has_same_bits(&values, &kept->values));
    matrix_destroy(&values);

    amxgemm_weight_info info = look_up(service->client, kept->name);
    assert_memory_equal(&info, &kept->info, sizeof info);
    known_weight_register_as(service->client, &service->random, &kept->w, kept->name,
                             kept->store_as);
    assert_int_equal(kept->w.id, info.id);
}

static void every_kind_of_weight_survives_a_restart(void **state)
{
    static const amxgemm_dtype converted[] = {AMXGEMM_F16, AMXGEMM_S8, AMXGEMM_S4};
    struct service *service = *state;
    struct kept all[20] = {0};
    const size_t count = weight_kinds_count + COUNT(converted);
    require(count <= COUNT(all));
    for (size_t i = 0; i < count; i++) {
        bool given = i < weight_kinds_count;
        all[i].name[0] = (char)('a' + i);
        all[i].store_as = given ? 0 : converted[i - weight_kinds_count];
        struct weight_kind floats = {.dtype = AMXGEMM_F32,
                                     .group_size = all[i].store_as == AMXGEMM_S4 ? 64 : 0};
        kept_create(service, &all[i], given ? weight_kinds[i] : floats);
    }

    for (int round = 0; round < 2; round++) {
        service_revive(service, round ? SIGTERM : SIGKILL);
        for (size_t i = 0; i < count; i++)
            kept_check(service, &all[i]);
        assert_int_equal(daemon_figure(&service->daemon, "packings"), 0);
    }
    for (size_t i = 0; i < count; i++) {
        matrix_destroy(&all[i].c);
        matrix_destroy(&all[i].values);
        layer_destroy(&all[i].layer);
        known_weight_destroy(&all[i].w);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(layout_stride_and_padding_are_not_content),
        SERVICE_TEST(scales_zero_points_and_groups_are_content),
        SERVICE_TEST(how_floats_are_stored_is_content),
        SERVICE_TEST(a_replacement_may_be_grouped_differently),
        MANAGED_TEST(every_kind_of_weight_survives_a_restart),
    };
    return variant_run_tests(tests, COUNT(tests));
}
