/* Defines the expand_function named EXPAND. */
#include "daemon/gemm/formats/bf16/decode.h"

void EXPAND(char *to, struct parcel parcel)
{
    if (parcel_is_plain(parcel)) {
        memcpy(to, parcel.data, parcel.bytes);
        return;
    }
    const struct parcel_header *header = (const struct parcel_header *)parcel.data;
    const uint32_t base = header->base;
    const char *codes = parcel_codes(header);
    for (int64_t at = 0; at < parcel.plain_bytes;
         at += PARCEL_GROUP_BYTES, codes += PARCEL_CODED_BYTES)
        for (int64_t stripe = 0; stripe < LINE_STRIPES; stripe++)
            decode_stripe((pairs *)(to + at) + stripe, LINE_STRIPES, (const pairs *)codes + stripe,
                          base);
    for (int64_t i = 0, count = header->count; i < count; i++)
        ((uint16_t *)to)[header->exceptions[i].index] = header->exceptions[i].value;
}
