/* A small model whose every value follows from a number, its edition, so that any process can build
 * it and tell whether it sees all of one. */
#ifndef SERVICE_KNOWN_MODEL_H
#define SERVICE_KNOWN_MODEL_H

#include "tests/service/harness/service.h"

enum {
    MODEL_LAYERS = 6, /* the weights "layer0" and on */
    LAYER_N = 40,
    LAYER_K = 32,
    TABLE_BYTES = 10000, /* of the tensor "table"; "norm" and "config.json" are inline */
    MODEL_ENTRIES = MODEL_LAYERS + 3
};

/* The value of all a layer's elements. No two layers or editions have the same. */
float layer_value(int edition, int layer);

amxgemm_draft *begin_draft(amxgemm_client *client, const char *name, const char *prefix,
                           uint32_t flags);
amxgemm_status add_layer(amxgemm_draft *draft, int edition, int layer);
amxgemm_status add_other_entries(amxgemm_draft *draft, int edition);

/* With the default prefix. `out` may be NULL. */
amxgemm_status publish_edition(amxgemm_client *client, const char *name, int edition,
                               uint32_t flags, amxgemm_model **out);

/* Registers the same values as a loose weight. */
amxgemm_status register_layer(amxgemm_client *client, const char *name, int edition, int layer,
                              uint32_t flags, amxgemm_weight_id *id);

amxgemm_model *open_model(amxgemm_client *client, const char *name);
amxgemm_model_info describe_model(const amxgemm_model *model);
amxgemm_entry find_entry(const amxgemm_model *model, const char *name);

struct layer_ids {
    amxgemm_weight_id of[MODEL_LAYERS];
};
struct layer_ids pinned_ids(const amxgemm_model *model);
struct layer_ids flat_ids(amxgemm_client *client, const char *prefix);

/* What multiplying shows a weight's elements to be. */
float value_of(amxgemm_client *client, amxgemm_weight_id id);

/* Multiplies by them all in one list. Unless that fails, they must be of one edition. */
amxgemm_status try_edition(amxgemm_client *client, struct layer_ids ids, int *edition);
int edition_of(amxgemm_client *client, struct layer_ids ids);

/* The same for all of an open model's entries, and for the current version of one. */
int edition_of_model(amxgemm_client *client, amxgemm_model *model);
int current_edition(amxgemm_client *client, const char *name);

/* NOT_FOUND, from both the model and its first flat name. */
void assert_model_is_gone(amxgemm_client *client, const char *name);

#endif
