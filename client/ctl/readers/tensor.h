/* A tensor as a file holds it, whatever the file's format. */
#ifndef CTL_READERS_TENSOR_H
#define CTL_READERS_TENSOR_H

#include "amxgemm.h"
#include "client/ctl/problem.h"
#include "client/ctl/readers/bytes.h"

enum {
    TENSOR_TYPE_NAME_BYTES = 32
};

/* A reader guarantees that, if dtype is set, data holds exactly the shape. */
struct tensor {
    char *name;        /* owned by the list; NULL in a format without names */
    struct bytes data; /* within the file */

    char type_name[TENSOR_TYPE_NAME_BYTES]; /* in the format's own words */
    amxgemm_dtype dtype;                    /* as the library takes it; 0 if it has no such type */
    bool is_f64;                            /* dtype is F32, and the values need rounding */
    bool is_big_endian, is_column_major;
    int element_bytes; /* 0 for blocks, an unknown type, and any of GGUF's */
    enum {
        INTEGERS_NONE,
        INTEGERS_SIGNED,
        INTEGERS_UNSIGNED
    } integers; /* of an array whose integers are its values, but are not S8: they become F32 */

    int64_t rank, elements;
    int64_t shape[AMXGEMM_MAX_RANK]; /* the first dimensions, if it has more */
    int64_t rows, columns;           /* the last two dimensions, with 1 for those that it lacks */
};

/* What a file says of the others that make up its model. It stands alone unless files is over 1. */
struct split {
    uint64_t index, files; /* the index counts from 0 */
    uint64_t tensors;      /* in all of them; 0 if it does not say */
};

struct tensor_list {
    struct tensor *items;
    size_t count, capacity;
    struct split split;
};

/* Appends a dimension to the shape. Fails if it is negative or the size no longer fits. */
bool tensor_add_dimension(struct tensor *tensor, int64_t length, struct problem *problem);

/* Types that the library lacks, and that only tables have. E8M0 is a bare exponent, which writers
 * also save as U8. */
bool tensor_is_i64(const struct tensor *tensor);
bool tensor_is_e8m0(const struct tensor *tensor);

/* One element of a little-endian tensor: of a floating type or E8M0; and of 32 or 64-bit integers.
 */
float tensor_float(const struct tensor *tensor, int64_t index);
int64_t tensor_integer(const struct tensor *tensor, int64_t index);

/* Appends a scalar with no type and a copy of the name, which may be NULL. The result is valid
 * until the next call, and NULL if memory has run out. */
struct tensor *tensor_list_add(struct tensor_list *list, const char *name);

/* Into the order of their data, so that a load reads the file from front to back. */
void tensor_list_sort(struct tensor_list *list);

void tensor_list_destroy(struct tensor_list *list);

#endif
