/* Writes NumPy's .npy format. npy_reader, in reader.h, reads it. */
#ifndef CTL_READERS_NPY_H
#define CTL_READERS_NPY_H

#include "client/ctl/readers/tensor.h"

#include <stdio.h>

/* For a row-major, little-endian array of F32, F16 or S32, of rank 1 to 3. Its values follow.
 * Errors stay in the stream. */
void npy_write_header(FILE *stream, amxgemm_dtype dtype, const int64_t *shape, int rank);

#endif
