/* Writes NumPy's .npy format. npy_reader, in reader.h, reads it. */
#ifndef CTL_READERS_NPY_H
#define CTL_READERS_NPY_H

#include "client/ctl/readers/tensor.h"

#include <stdio.h>

/* An array's type as a model's entries spell it, such as "F32", or NULL if they have none such. */
const char *npy_entry_type(const struct tensor *tensor);

/* Of a type in that spelling, or 0 if the format lacks it. */
int npy_element_bytes(const char *entry_type);

/* For a row-major, little-endian array of a type that the format has, and a rank that an entry may
 * have. Its values follow. Errors stay in the stream. */
void npy_write_header(FILE *stream, const char *entry_type, const int64_t *shape, int rank);

#endif
