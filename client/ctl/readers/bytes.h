/* A borrowed range of memory, at any alignment and with no terminator. */
#ifndef CTL_READERS_BYTES_H
#define CTL_READERS_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct bytes {
    const char *start; /* never NULL */
    size_t count;
};

/* What follows the first `count` bytes, which must exist. */
static inline struct bytes bytes_after(struct bytes bytes, size_t count)
{
    return (struct bytes){bytes.start + count, bytes.count - count};
}

static inline bool bytes_start_with(struct bytes bytes, const char *prefix)
{
    return bytes.count >= strlen(prefix) && memcmp(bytes.start, prefix, strlen(prefix)) == 0;
}

static inline bool bytes_equal(struct bytes bytes, const char *text)
{
    return bytes.count == strlen(text) && bytes_start_with(bytes, text);
}

/* Skips the byte-order mark and white space that may come before a text. */
static inline struct bytes bytes_trim_start(struct bytes bytes)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (bytes_start_with(bytes, byte_order_mark))
        bytes = bytes_after(bytes, strlen(byte_order_mark));
    while (bytes.count > 0 && *bytes.start && strchr(" \t\r\n", *bytes.start))
        bytes = bytes_after(bytes, 1);
    return bytes;
}

/* The little-endian number in the first `count` bytes, which must exist and be at most 8. */
static inline uint64_t bytes_number(struct bytes bytes, size_t count)
{
    uint64_t number = 0;
    memcpy(&number, bytes.start, count);
    return le64toh(number);
}

#endif
