/* Takes files as far as `amxgemmctl load` does before it speaks to the daemon. */
#ifndef FUZZ_FILES_LOADING_H
#define FUZZ_FILES_LOADING_H

#include <stddef.h>

/* Makes an empty folder to stand for a model's, inside /dev/shm/amxgemm-fuzz-XXXXXX. Only a failure
 * leaves it behind, to try amxgemmctl on. */
void loading_set_up(void);

/* Both take a path relative to the model's folder. The first makes the folders on the way. */
void loading_put(const char *name, const void *content, size_t bytes);

/* Requires a refusal with a reason, or tensors that keep the promises of tensor.h. */
void loading_try(const char *name);

#endif
