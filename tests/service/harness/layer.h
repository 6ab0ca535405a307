/* An op with any of its optional parts, and the matrices that it points to. */
#ifndef SERVICE_LAYER_H
#define SERVICE_LAYER_H

#include "tests/service/harness/oracle.h"

struct layer {
    const struct known_weight *w; /* the caller's */
    struct matrix a, c, old_c;
    struct matrix a_scales, bias, mul; /* always there, whether or not the op uses them */
    amxgemm_op op;
};

/* Whether the table in amxgemm.h has them. */
bool types_multiply(struct types types);

/* A type of A that the weight takes, and a floating type. */
amxgemm_dtype random_a_dtype(struct random *random, const struct known_weight *w);
amxgemm_dtype random_floating_dtype(struct random *random);

/* The bare product, of random matrices in ordinary memory. */
struct layer layer_create(struct random *random, const struct known_weight *w,
                          amxgemm_dtype a_dtype, amxgemm_dtype c_dtype, int64_t m);

/* Of random types, with layer_fuse_at_random. */
struct layer layer_random(struct random *random, const struct known_weight *w, int64_t m);

/* Has the op use a_scales, bias and mul. */
void layer_fuse_all(struct layer *layer);

/* Turns each part that the types allow on or off. */
void layer_fuse_at_random(struct layer *layer, struct random *random);

/* Moves each matrix to a block, or leaves it, at random. The blocks are left to the client. */
void layer_scatter(struct layer *layer, amxgemm_client *client, struct random *random);

/* The op on some of its rows alone. */
amxgemm_op layer_rows(const struct layer *layer, int64_t first, int64_t count);

/* Puts C back as it was at first. */
void layer_reset(const struct layer *layer);

/* Runs it from its old C, and checks the result and the gaps around it. */
void assert_layer_is_right(amxgemm_client *client, const struct layer *layer);

void layer_destroy(struct layer *layer);

#endif
