/* The interface of the file formats. A new format is one file and one row in reader.c.
 *
 * Readers see only memory, trust none of it, and neither print nor keep state. */
#ifndef CTL_READERS_READER_H
#define CTL_READERS_READER_H

#include "client/ctl/readers/bytes.h"
#include "client/ctl/readers/tensor.h"

struct reader {
    /* Judges by the first bytes, so that a damaged file gets its own format's diagnosis. */
    bool (*recognises)(struct bytes file);

    /* For a file that it recognises: checks all of it, and fills an empty list with tensors that
     * point into it. The list is the caller's to destroy, even after a failure. */
    bool (*parse)(struct bytes file, struct tensor_list *tensors, struct problem *problem);

    /* The types to save a weight in, in the format's own words. */
    const char *weight_types;
};

extern const struct reader gguf_reader, npy_reader, safetensors_reader;

/* NULL if no reader recognises the file. */
const struct reader *reader_for(struct bytes file);

/* Parses a file of any format, or says what else it is. */
bool reader_parse(struct bytes file, struct tensor_list *tensors, struct problem *problem);

/* For readers: check that the file reaches `end`, or that it stops exactly there. */
bool reader_check_reaches(struct bytes file, uint64_t end, struct problem *problem);
bool reader_check_ends_at(struct bytes file, uint64_t end, struct problem *problem);

/* For a file that no reader recognises: a fixed sentence on what it is and the way out, or NULL if
 * it is nothing known. */
const char *reader_diagnose(struct bytes file);

/* Whether it is one of those that `python -m amxgemm load` reads instead. */
bool reader_leaves_to_python(struct bytes file);

/* Whether it is an .npy or .npz file. */
bool reader_finds_arrays(struct bytes file);

#endif
