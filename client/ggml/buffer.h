/* Our buffers. All are plain memory in ggml's own layout, so ggml's CPU path can always do an op
 * that the daemon cannot.
 *
 *     for                     the memory is
 *     a mapped GGUF file      the host's mapping
 *     a graph's activations   shared with the daemon
 *     anything else           private
 */
#ifndef GGML_BUFFER_H
#define GGML_BUFFER_H

#include "client/ggml/ggml_internals.h"

/* Its device is for device.c to set. */
extern struct ggml_backend_buffer_type buffer_type;

/* The memory stays the caller's. */
ggml_backend_buffer_t buffer_wrap(void *start, size_t bytes);

#endif
