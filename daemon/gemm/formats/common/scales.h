/* What formats of integer levels have in common, whose real values are (level - zero point) *
 * scale.
 *
 * A *step* is 32 to 256 elements of K that share their scales, and a *record* has a panel's for one
 * step. A panel's records follow its levels. They are stored as the kernels take them, unless they
 * are *short*: 16 bits for each scale, and zero points only if the weight has any. */
#ifndef GEMM_FORMATS_COMMON_SCALES_H
#define GEMM_FORMATS_COMMON_SCALES_H

#include "daemon/gemm/formats/common/wide.h"

#define MAX_STEP INT64_C(256)

struct scale_record {
    float scales[NR];
    int8_t zero_points[NR];
};

/* A format's takes_scaling and lay_out, and the part of its `pack` that follows the levels. */
bool scales_are_valid(struct scaling scaling, int64_t k);
void scales_lay_out(struct packed_weight *weight);
void scales_pack(const struct portion *portion);

/* Over K, padding included. */
static inline int64_t scales_steps(const struct packed_weight *weight)
{
    return divide_up(weight->chunks * CHUNK_BYTES, weight->step);
}

static inline bool scales_are_short(const struct packed_weight *weight)
{
    return weight->scaling.traits & SCALING_SHORT_SCALES;
}

static inline int64_t scales_record_bytes(const struct packed_weight *weight)
{
    if (!scales_are_short(weight))
        return sizeof(struct scale_record);
    return weight->scaling.traits & SCALING_HAS_ZERO_POINTS ? 3 * NR : 2 * NR;
}

/* Scales of 1, and zero points of 0. */
extern const struct scale_record neutral_record;

/* The record that holds for an element of K, as it is stored. */
static inline const void *scales_stored(const struct packed_weight *weight, int64_t panel,
                                        int64_t element)
{
    if (weight->records == 0)
        return &neutral_record;
    const int64_t step = weight->records > 1 ? element >> __builtin_ctzll(weight->step) : 0;
    return packed_weight_panel(weight, panel) + weight->chunks * weight->format->panel_chunk_bytes +
           step * scales_record_bytes(weight);
}

static inline const int8_t *scales_zero_points(const struct packed_weight *weight,
                                               const void *stored)
{
    if (!scales_are_short(weight))
        return ((const struct scale_record *)stored)->zero_points;
    return weight->scaling.traits & SCALING_HAS_ZERO_POINTS ? (const int8_t *)stored + 2 * NR
                                                            : neutral_record.zero_points;
}

static ALWAYS_INLINE float scales_scale(const struct packed_weight *weight, const void *stored,
                                        int64_t column)
{
    if (!scales_are_short(weight))
        return ((const struct scale_record *)stored)->scales[column];
    const uint16_t bits = ((const uint16_t *)stored)[column];
    return weight->scaling.traits & SCALING_F16_SCALES ? f32_from_f16(bits) : f32_from_bf16(bits);
}

/* Makes whole records of so many consecutive short ones. */
typedef void lengthen_function(struct scale_record *restrict to, const struct packed_weight *weight,
                               const char *stored, int64_t count);
lengthen_function scales_lengthen_portable, scales_lengthen_avx2;

/* The same records as a kernel of this instruction set takes them: where they are, or in `room`. */
static inline const struct scale_record *scales_whole(struct scale_record *room,
                                                      const struct packed_weight *weight,
                                                      const void *stored, int64_t count,
                                                      enum isa isa)
{
    if (!scales_are_short(weight))
        return stored;
    if (isa_vectors(isa) == ISA_PORTABLE)
        scales_lengthen_portable(room, weight, stored, count);
    else
        scales_lengthen_avx2(room, weight, stored, count);
    return room;
}

/* A format's read_row, for levels of so many bits. */
static ALWAYS_INLINE void scales_read_row(const struct packed_weight *weight, int64_t channel,
                                          unaligned_f32 *out, const int bits,
                                          int32_t (*read_level)(uint32_t word, int element))
{
    const int64_t column = channel % NR;
    const uint32_t *words = (const uint32_t *)packed_weight_panel(weight, channel / NR) + column;
    const uint32_t *order = packed_weight_order(weight);
    for (int64_t first = 0; first < weight->k; first += weight->step) {
        const void *stored = scales_stored(weight, channel / NR, first);
        const int8_t zero_point = scales_zero_points(weight, stored)[column];
        const float scale = scales_scale(weight, stored, column);
        for (int64_t i = first; i < smaller(first + weight->step, weight->k); i++) {
            int32_t level = read_level(words[i / (32 / bits) * NR], (int)i);
            out[order ? smaller(order[i], weight->k - 1) : i] = (float)(level - zero_point) * scale;
        }
    }
}

/* Likewise, its portable decode_function. */
static ALWAYS_INLINE void scales_decode(const struct packed_weight *weight, int64_t panel,
                                        int64_t first, float values[restrict][NR], const int bits,
                                        int32_t (*read_level)(uint32_t word, int element))
{
    const int word_levels = 32 / bits;
    struct scale_record room;
    const struct scale_record *record =
        scales_whole(&room, weight, scales_stored(weight, panel, first), 1, ISA_PORTABLE);
    const uint32_t *words =
        (const uint32_t *)packed_weight_panel(weight, panel) + first / word_levels * NR;
    for (int64_t at = 0; at < DECODED_ELEMENTS; at += word_levels, words += NR) {
        for (int i = 0; i < NR; i++) {
#pragma GCC unroll 8
            for (int j = 0; j < word_levels; j++)
                values[at + j][i] =
                    (float)(read_level(words[i], j) - record->zero_points[i]) * record->scales[i];
        }
    }
}

#endif
