/* Has ggml's CPU backend do the nodes that the daemon does not, and leaves no thread spinning. */
#ifndef GGML_LOCAL_H
#define GGML_LOCAL_H

#include "client/ggml/ggml_internals.h"

/* For one thread at a time, as a backend is. */
struct local {
    ggml_backend_t cpu;
    ggml_backend_set_n_threads_t set_threads;
    ggml_backend_set_abort_callback_t set_abort_callback;
    int max_threads; /* 0 until the host gives a number */
};

/* NULL if the host has none. */
ggml_backend_dev_t local_device(void);

bool local_init(struct local *local);
void local_destroy(struct local *local);
void local_set_threads(struct local *local, int threads);

/* The nodes from `first` up to `end`. */
enum ggml_status local_compute(const struct local *local, const struct ggml_cgraph *graph,
                               int first, int end);

#endif
