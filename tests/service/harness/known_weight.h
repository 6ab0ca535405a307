/* A weight of any kind, kept on the test's side in a form that is easy to read. */
#ifndef SERVICE_KNOWN_WEIGHT_H
#define SERVICE_KNOWN_WEIGHT_H

#include "tests/service/harness/service.h"

struct weight_kind {
    amxgemm_dtype dtype;
    int group_size;
    bool scaled, shifted; /* whether it has scales, and zero points */
};

/* One for each way of storing and multiplying. */
extern const struct weight_kind weight_kinds[];
extern const size_t weight_kinds_count;

struct known_weight {
    struct weight_kind kind;
    int64_t n, k;
    struct matrix data;                /* N x K; S4 is held as S8 */
    struct matrix scales, zero_points; /* N x groups; their data is NULL if the kind has none */
    amxgemm_weight_id id;              /* 0 until it is registered */
};

static inline bool is_floating(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_F32 || dtype == AMXGEMM_BF16 || dtype == AMXGEMM_F16;
}

/* Data and zero points cover their whole ranges, and scales have both signs. */
struct known_weight known_weight_create(struct random *random, struct weight_kind kind, int64_t n,
                                        int64_t k);

/* Leaves the daemon's copy to the client. */
void known_weight_destroy(struct known_weight *w);

/* K, if a channel has one scale. */
int64_t known_weight_group(const struct known_weight *w);

/* Of channel j at position p. */
float known_weight_scale(const struct known_weight *w, int64_t j, int64_t p);
double known_weight_unscaled(const struct known_weight *w, int64_t j, int64_t p);
float known_weight_value(const struct known_weight *w, int64_t j, int64_t p);

/* Writes the data into *memory, which the caller destroys, at a random stride and alignment and
 * with random bits wherever S4 has no element. The desc also points into `w`. */
amxgemm_weight_desc known_weight_describe(const struct known_weight *w, struct random *random,
                                          amxgemm_layout layout, struct matrix *memory);

/* In a random layout; it sets w->id. `name` may be NULL, and `store_as` 0. */
void known_weight_register_as(amxgemm_client *client, struct random *random, struct known_weight *w,
                              const char *name, amxgemm_dtype store_as);

/* Unnamed and as it is, with the fixture's client. */
void known_weight_register(struct service *service, struct known_weight *w);

/* Creates one and registers it. */
struct known_weight service_weight(struct service *service, struct weight_kind kind, int64_t n,
                                   int64_t k);

/* What the daemon says that it holds, as N x K floats for the caller to destroy. */
struct matrix known_weight_read_back(amxgemm_client *client, const struct known_weight *w);

#endif
