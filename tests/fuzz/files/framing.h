/* A file made of a magic string, the length of a text header, that header, and data. */
#ifndef FUZZ_FILES_FRAMING_H
#define FUZZ_FILES_FRAMING_H

#include <stddef.h>
#include <stdint.h>

struct framing {
    const char *magic;
    size_t magic_bytes, length_bytes;
};

#define FRAMING_SAFETENSORS ((struct framing){"", 0, sizeof(uint64_t)})

/* An entry of such a header. */
#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

struct framed_file {
    size_t bytes;
    char content[1024];
};

/* The data counts up from 0, byte by byte. */
struct framed_file framing_build(struct framing framing, const char *header, size_t data_bytes);

/* For LLVMFuzzerCustomMutator. Most changes to a header alter its length, and would be refused for
 * that alone; this usually puts the length right. */
size_t framing_mutate(struct framing framing, uint8_t *file, size_t bytes, size_t capacity,
                      unsigned seed);

#endif
