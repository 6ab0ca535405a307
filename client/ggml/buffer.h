/* Our buffers. All are plain memory in ggml's own layout, so ggml's CPU path can always do an op
 * that the daemon cannot.
 *
 *     for                     the memory is
 *     a mapped GGUF file      the host's mapping
 *     a graph's activations   shared with the daemon, from its first product on
 *     anything else           private
 */
#ifndef GGML_BUFFER_H
#define GGML_BUFFER_H

#include "client/ggml/ggml_internals.h"

#include <amxgemm.h>

/* Once, after weights_init. */
void buffers_init(ggml_backend_dev_t device);

/* Every real buffer has this type, which ggml's CPU backend can read. */
extern struct ggml_backend_buffer_type buffer_type;

/* Whether a type makes our buffers. */
bool buffer_is_our_type(ggml_backend_buffer_type_t type);

/* The memory stays the caller's. */
ggml_backend_buffer_t buffer_wrap(void *start, size_t bytes);

/* Shares a buffer of activations with the daemon, if it is not yet or no longer shared. For the
 * thread whose graph it serves. Returns false if the daemon is away; any other failure only costs
 * copies. */
bool buffer_share(amxgemm_client *client, ggml_backend_buffer_t buffer);

#endif
