/* bf16 with AMX, plain or compressed. */
#define TILE_INSTRUCTION "tdpbf16ps"
#define VECTOR_BYTES 64
#include "daemon/gemm/formats/bf16/decode.h"
#include "daemon/gemm/tiles/amx.h"
#include "daemon/gemm/tiles/decoding_amx.h"

#define CHUNK_VALUES (PANEL_CHUNK_BYTES / 2)

/* What is left of a parcel. */
struct remainder {
    const char *codes;
    uint32_t base;
    const struct parcel_exception *exception, *end;
};

static ALWAYS_INLINE void decode_chunk(void *context, int64_t chunk, char *to)
{
    struct remainder *left = context;
    for (int64_t at = 0; at < PANEL_CHUNK_BYTES; at += PARCEL_GROUP_BYTES) {
        decode_stripe((pairs *)(to + at), 1, (const pairs *)left->codes, left->base);
        left->codes += PARCEL_CODED_BYTES;
    }
    for (; left->exception < left->end && left->exception->index / CHUNK_VALUES == chunk;
         left->exception++)
        ((uint16_t *)to)[left->exception->index % CHUNK_VALUES] = left->exception->value;
}

struct compressed_call {
    const struct kernel_call *call;
    char *copy;
};

static ALWAYS_INLINE void multiply_parcel(const struct compressed_call *arguments)
{
    const struct parcel_header *header = (const struct parcel_header *)arguments->call->w;
    struct remainder whole = {parcel_codes(header), header->base, header->exceptions,
                              header->exceptions + header->count};
    multiply_decoding(arguments->call, arguments->copy, decode_chunk, &whole);
}

WITH_WIDEST_VECTORS(multiply_with_vectors, multiply_parcel, struct compressed_call)

static void multiply_compressed(const struct kernel_call *call, char *copy)
{
    assert_call(call, MR, 1);
    assert(call->rows <= call->mr && call->chunks <= PARCEL_CHUNKS && is_line_aligned(copy));
    multiply_with_vectors(&(struct compressed_call){call, copy});
}

const struct kernel bf16_32x32_amx = {
    .name = "bf16_32x32_amx",
    .multiply_compressed = multiply_compressed,
    AMX_TILE_FIELDS,
};
