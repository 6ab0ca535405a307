/* Has the daemon do some of a graph's nodes. */
#ifndef GGML_REMOTE_H
#define GGML_REMOTE_H

#include "client/ggml/batch.h"

enum outcome {
    DONE,
    NOT_DONE, /* the nodes' inputs are intact, and the CPU path can do them */
    UNSAFE    /* out of memory, so that a stalled daemon may yet write their results */
};

enum outcome remote_multiply(amxgemm_client *client, const struct batch *batch);

/* For a node that node_is_lookup accepts. */
enum outcome remote_look_up(amxgemm_client *client, struct ggml_tensor *node);

#endif
