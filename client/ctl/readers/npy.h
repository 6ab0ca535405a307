/* Writes NumPy's .npy format. npy_reader, in reader.h, reads it. */
#ifndef CTL_READERS_NPY_H
#define CTL_READERS_NPY_H

#include "client/ctl/readers/tensor.h"

#include <stdio.h>

/* For a row-major, little-endian tensor of rank 1 or 2, of F32, F16 or S32. Errors stay in the
 * stream. */
void npy_write(FILE *stream, const struct tensor *tensor);

#endif
