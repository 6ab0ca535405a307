/* A matrix, or a stack of them, as one or more tensors hold it.
 *
 * A *scheme* is a way of keeping a quantised matrix in several tensors: one of *codes*, and
 * *tables* of scales, zero points and the like. matrix.c checks them, and unpack.c reads them. */
#ifndef CTL_READERS_MATRIX_H
#define CTL_READERS_MATRIX_H

#include "client/ctl/readers/config.h"
#include "client/ctl/readers/values.h"

enum scheme {
    SCHEME_NONE,   /* one tensor has it all */
    SCHEME_BYTES,  /* int8 or fp8, with a scale for each rectangle of a grid */
    SCHEME_PACKED, /* compressed-tensors: a row of 32-bit words for each output */
    SCHEME_GPTQ,   /* a column of words for each output */
    SCHEME_AWQ,    /* words of eight outputs */
    SCHEME_MXFP4   /* pairs of 4-bit floats, and a power of two for each 32 */
};

/* It borrows the tensors. */
struct matrix {
    enum scheme scheme;
    const struct tensor *codes;
    const struct tensor *scales, *zeros, *group_index, *shape; /* each may be NULL */
    amxgemm_layout layout; /* of the last two dimensions, if each element is one value */

    /* matrix_check sets the rest. */
    int64_t slices; /* the matrices of a stack; 0 if it is just one */
    int64_t n, k;
    int64_t groups, group_size; /* along K */
    int64_t group_channels;     /* the outputs that share a scale */
    int bits;                   /* of a code that is packed in words */
    int zero_shortfall;         /* the file has each zero point less this */
    bool is_reordered;          /* group_index scatters each group over K */
};

/* Checks that the tensors agree, so that reading stays within them. */
bool matrix_check(struct matrix *matrix, const struct config *config, struct problem *problem);

/* Reads one slice of a checked matrix, with exactly its values. */
bool matrix_read(const struct matrix *matrix, int64_t slice, struct values *values,
                 struct problem *problem);

/* Of a packed scheme: a group's zero point as the file has it, plus the shortfall. Like a code, it
 * counts up from 0. */
int matrix_zero_at(const struct matrix *matrix, int64_t channel, int64_t group);

enum {
    WORD_BITS = 32,
    MXFP4_BLOCK = 32
};

#endif
