/* The daemon's copies of ggml's tensors. A tensor is registered when a graph first needs it, under
 * the hash of its content, and so every process that has the same tensor gets the same copy.
 *
 * Any thread may call. */
#ifndef GGML_WEIGHT_H
#define GGML_WEIGHT_H

#include "client/ggml/ggml_internals.h"

#include <amxgemm.h>

/* Once, after daemon_connect. */
void weights_init(void);

/* The daemon's name for a type, or 0 if it cannot hold that. */
amxgemm_dtype weight_dtype(enum ggml_type type);

/* The ID of a tensor in one of our buffers, as a matrix or as a stack; or 0, if it must stay on
 * ggml's CPU path for now. */
amxgemm_weight_id weight_id(amxgemm_client *client, const struct ggml_tensor *tensor,
                            bool is_stack);

/* For a tensor that is written. If the daemon had it, it is no weight after all, and stays here. */
void weight_disown(const struct ggml_tensor *tensor);

/* The same for a whole buffer. */
void weights_disown(ggml_backend_buffer_t buffer);

/* For a new tensor, which may have the place and shape of an earlier one. */
void weight_free(const struct ggml_tensor *tensor);

/* For a buffer that is being freed, and whose tensors may be gone already. If the daemon is away,
 * it is told when it is next used. */
void weights_free(ggml_backend_buffer_t buffer);

/* Forgets what the daemon has yet to be told, for a connection that is about to end. */
void weights_abandon(void);

/* For a daemon that has lost a weight, and so most likely all. Each is found or registered again
 * when it is next needed. */
void weights_forget(void);

#endif
