/* What ggml calls a backend: the thing that runs graphs, of which each llama context has one. */
#ifndef GGML_AMXGEMM_BACKEND_H
#define GGML_AMXGEMM_BACKEND_H

#include "client/ggml/ggml_internals.h"

/* NULL if there is no memory. */
ggml_backend_t backend_create(ggml_backend_dev_t device);

/* Whether any has been created, and not yet freed. */
bool backend_exists(void);

void backend_set_threads(ggml_backend_t backend, int threads);
void backend_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data);

#endif
