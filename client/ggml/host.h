/* What we need to know about the program that has loaded us. */
#ifndef GGML_HOST_H
#define GGML_HOST_H

#include "client/ggml/ggml_internals.h"

/* Whether we can work in it. If not, this says why. */
bool host_is_suitable(void);

/* Other than `ours`. RPC devices come after us, so this cannot be settled when we are loaded. */
bool host_has_gpu(ggml_backend_dev_t ours);

#endif
