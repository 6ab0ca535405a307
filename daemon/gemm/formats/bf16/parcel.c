/* Compresses and checks one parcel. The loops are plain, for the compiler to vectorise. */
#include "daemon/gemm/formats/bf16/parcel.h"

#define EXPONENT_MASK 0x7F80
#define EXPONENT_SPAN (15 << 7)

#define LINE_VALUES (CHUNK_BYTES / 2)

/* An exception takes four bytes, so this many leave a parcel at 81% of its size. */
#define VALUES_PER_EXCEPTION 32
#define MAX_EXCEPTIONS (PARCEL_MAX_BYTES / 2 / VALUES_PER_EXCEPTION)

static int16_t exponent_of(uint16_t value)
{
    return (int16_t)(value & EXPONENT_MASK);
}

static int16_t choose_base(const uint16_t *values, int64_t count)
{
    int16_t greatest = EXPONENT_SPAN;
    for (int64_t i = 0; i < count; i++)
        greatest = (int16_t)(exponent_of(values[i]) > greatest ? exponent_of(values[i]) : greatest);
    return (int16_t)(greatest - EXPONENT_SPAN);
}

static bool has_exception(const uint16_t *group, int16_t base)
{
    int16_t least = base;
    for (int64_t i = 0; i < PARCEL_GROUP_VALUES; i++)
        least = (int16_t)(exponent_of(group[i]) < least ? exponent_of(group[i]) : least);
    return least < base;
}

/* Returns how many there are, or -1 if too many. */
static int64_t list_exceptions(struct parcel_exception *list, const uint16_t *values, int64_t count,
                               int16_t base)
{
    int64_t listed = 0;
    for (int64_t first = 0; first < count; first += PARCEL_GROUP_VALUES) {
        if (!has_exception(values + first, base))
            continue;
        for (int64_t i = first; i < first + PARCEL_GROUP_VALUES; i++) {
            if (exponent_of(values[i]) >= base)
                continue;
            if (listed == count / VALUES_PER_EXCEPTION)
                return -1;
            list[listed++] = (struct parcel_exception){(uint16_t)i, values[i]};
        }
    }
    return listed;
}

/* The codes may overlap the group. */
static void encode_group(char *to, const uint16_t *group, int16_t base)
{
    uint16_t codes[4][LINE_VALUES];
    for (int line = 0; line < 4; line++)
        for (int i = 0; i < LINE_VALUES; i++)
            codes[line][i] = (group[line * LINE_VALUES + i] - base) & PARCEL_CODE_MASK;
    for (int i = 0; i < LINE_VALUES; i++) {
        uint16_t carried = codes[3][i];
        codes[0][i] |= (carried & 0x000F) << 11;
        codes[1][i] |= (carried & 0x00F0) << 7;
        codes[2][i] |= (carried & 0x0700) << 3 | (carried & 0x8000) >> 1;
    }
    memcpy(to, codes, PARCEL_CODED_BYTES);
}

int64_t parcel_compress(char *data, int64_t plain_bytes)
{
    const uint16_t *values = (const uint16_t *)data;
    const int16_t base = choose_base(values, plain_bytes / 2);
    struct parcel_exception exceptions[MAX_EXCEPTIONS];
    int64_t count = list_exceptions(exceptions, values, plain_bytes / 2, base);
    if (count < 0)
        return plain_bytes;

    char *to = data;
    for (int64_t at = 0; at < plain_bytes; at += PARCEL_GROUP_BYTES, to += PARCEL_CODED_BYTES)
        encode_group(to, values + at / 2, base);

    const int64_t header_bytes = parcel_header_bytes(count);
    memmove(data + header_bytes, data, to - data);
    struct parcel_header *header = memset(data, 0, header_bytes);
    header->base = base;
    header->count = (uint16_t)count;
    memcpy(header->exceptions, exceptions, count * sizeof *exceptions);
    return header_bytes + (to - data);
}

bool parcel_is_well_formed(struct parcel parcel)
{
    if (parcel_is_plain(parcel))
        return true;
    const struct parcel_header *header = (const struct parcel_header *)parcel.data;
    int64_t coded_bytes = parcel.plain_bytes / PARCEL_GROUP_BYTES * PARCEL_CODED_BYTES;
    if (parcel.bytes <= coded_bytes ||
        parcel.bytes != parcel_header_bytes(header->count) + coded_bytes)
        return false;
    int64_t above = parcel.plain_bytes / 2;
    for (int64_t i = header->count; i-- > 0; above = header->exceptions[i].index)
        if (header->exceptions[i].index >= above)
            return false;
    return true;
}
