/* bf16 in 12 bits, without loss. Trained weights use few exponents, and decoding waits for memory.
 *
 * A *parcel* is 512 elements of K of one panel, or what is left of them. Its *base* is 15 below its
 * greatest exponent. With that taken off, nearly every value has four spare bits:
 *
 *     15     14 .. 11   10 .. 7     6 .. 0
 *     sign   spare      exponent    fraction
 *
 * So three cache lines can carry a fourth, each value in the spare bits of the three above it.
 * Before these *codes* comes a header, with the few values that are too small for the base. A
 * parcel that has too many of them is stored as it is, and known by its size. */
#ifndef GEMM_FORMATS_BF16_PARCEL_H
#define GEMM_FORMATS_BF16_PARCEL_H

#include "daemon/gemm/kernel.h"
#include "daemon/platform/arithmetic.h"

#define PARCEL_CHUNKS FIXED_KC(2)
#define PARCEL_MAX_BYTES (PARCEL_CHUNKS * PANEL_CHUNK_BYTES)

#define PARCEL_GROUP_BYTES (4 * CHUNK_BYTES) /* the four lines, */
#define PARCEL_CODED_BYTES (3 * CHUNK_BYTES) /* and their codes */
#define PARCEL_GROUP_VALUES (PARCEL_GROUP_BYTES / 2)
#define PARCEL_CODE_MASK 0x87FFu

/* Padded with zeroes to a whole line. */
struct parcel_header {
    uint16_t base; /* in an exponent's place */
    uint16_t count;
    struct parcel_exception {
        uint16_t index, value;
    } exceptions[]; /* in order */
};

struct parcel {
    const char *data; /* 64-byte aligned */
    int64_t bytes, plain_bytes;
};

static inline bool parcel_is_plain(struct parcel parcel)
{
    return parcel.bytes == parcel.plain_bytes;
}

static inline int64_t parcel_header_bytes(int64_t exceptions)
{
    return round_up(
        (int64_t)(sizeof(struct parcel_header) + exceptions * sizeof(struct parcel_exception)),
        CHUNK_BYTES);
}

static inline const char *parcel_codes(const struct parcel_header *header)
{
    return (const char *)header + parcel_header_bytes(header->count);
}

/* Compresses plain chunks where they are, if that is worth it, and returns their size. */
int64_t parcel_compress(char *data, int64_t plain_bytes);

/* Whether decoding it would stay within it, and meet its exceptions in order. */
bool parcel_is_well_formed(struct parcel parcel);

/* Writes the plain chunks. */
typedef void expand_function(char *to, struct parcel parcel);
expand_function expand_portable, expand_avx2, expand_avx512f;

static inline expand_function *expand_select(enum isa isa)
{
    static expand_function *const by_vectors[] = {expand_portable, expand_avx2, expand_avx512f};
    return by_vectors[isa_vectors(isa)];
}

#endif
