/* What plain and compressed bf16 share. A compressed weight is its panels' parcels end to end, and
 * then a directory of their offsets. */
#ifndef GEMM_FORMATS_BF16_BF16_H
#define GEMM_FORMATS_BF16_BF16_H

#include "daemon/gemm/compression.h"
#include "daemon/gemm/formats/bf16/parcel.h"

#define BF16_CHUNK_ELEMENTS (2 * CHUNK_WORDS)

extern const struct format bf16_format, bf16_compressed_format;
extern const struct codec bf16_codec;
extern const struct a_packer a_as_bf16, a_as_f32_planes;
extern const struct kernel *const bf16_kernels[], *const bf16_widening_kernels[];

/* Writes so many elements of one column of a weight's plain chunks. */
void bf16_read_column(const struct packed_weight *weight, const char *chunks, int64_t column,
                      int64_t count, unaligned_f32 *out);

/* Of a compressed weight: the parcel that starts at this chunk. */
struct parcel bf16_parcel(const struct packed_weight *weight, int64_t panel, int64_t chunk);

static inline int64_t bf16_panel_parcels(const struct packed_weight *weight)
{
    return divide_up(weight->chunks, PARCEL_CHUNKS);
}

#endif
