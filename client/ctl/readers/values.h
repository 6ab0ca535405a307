/* A matrix's values as the library takes them, and the changes of form that it does not make. */
#ifndef CTL_READERS_VALUES_H
#define CTL_READERS_VALUES_H

#include "client/ctl/readers/tensor.h"

/* The fields are those of amxgemm_weight_desc. Start from zeroes, and destroy it even after a
 * failure. */
struct values {
    const char *data; /* the file's own bytes wherever they will do; else `copy` */
    amxgemm_dtype dtype;
    amxgemm_layout layout;
    int64_t n, k, group_size;

    /* Owned, and each may be NULL. */
    char *copy;
    float *scales;
    int8_t *zero_points;
    int32_t *group_index;
};

/* Sets the data and dtype alone: little-endian, and in the file's order. The tensor must have a
 * dtype or integers, and lie in a mapped file. */
bool values_read(struct values *values, const struct tensor *tensor, struct problem *problem);

/* The same, but row-major whatever the file's order. Not for a type in blocks. */
bool values_read_by_rows(struct values *values, const struct tensor *tensor,
                         struct problem *problem);

/* Sets the data alone: in the tensor's own type, whatever that is, but little-endian and row-major.
 * Its rank is at most AMXGEMM_MAX_RANK. */
bool values_read_bytes(struct values *values, const struct tensor *tensor, struct problem *problem);

/* From so many integers that were read as F32 to S8, if that holds them all. */
void values_narrow(struct values *values, int64_t count);

/* S8 for Q8_0 and S4 for Q4_0, which hold the same integers; 0 for any other type. */
amxgemm_dtype values_integers_of(amxgemm_dtype dtype);

/* From such blocks, in a mapped file, to their integers and scales. */
bool values_separate(struct values *values, struct problem *problem);

/* From blocks, or codes with scales, to F32. */
bool values_expand(struct values *values, struct problem *problem);

void values_destroy(struct values *values);

#endif
