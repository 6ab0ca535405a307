/* What formats of integer levels have in common, whose real values are (level - zero point) *
 * scale.
 *
 * A *step* is 32 to 256 elements of K that share their scales, and a *record* has a panel's for one
 * step. A panel's records follow its levels. */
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

/* Scales of 1, and zero points of 0. */
extern const struct scale_record neutral_record;

/* The record that holds for an element of K. */
static inline const struct scale_record *scales_record(const struct packed_weight *weight,
                                                       int64_t panel, int64_t element)
{
    if (weight->records == 0)
        return &neutral_record;
    const char *first =
        packed_weight_panel(weight, panel) + weight->chunks * weight->format->panel_chunk_bytes;
    return (const struct scale_record *)first + (weight->records > 1 ? element / weight->step : 0);
}

/* A format's read_row, for levels of so many bits. */
static ALWAYS_INLINE void scales_read_row(const struct packed_weight *weight, int64_t channel,
                                          unaligned_f32 *out, const int bits,
                                          int32_t (*read_level)(uint32_t word, int element))
{
    const int64_t column = channel % NR;
    const uint32_t *words = (const uint32_t *)packed_weight_panel(weight, channel / NR) + column;
    for (int64_t first = 0; first < weight->k; first += weight->step) {
        const struct scale_record *record = scales_record(weight, channel / NR, first);
        for (int64_t i = first; i < smaller(first + weight->step, weight->k); i++) {
            int32_t level = read_level(words[i / (32 / bits) * NR], (int)i);
            out[i] = (float)(level - record->zero_points[column]) * record->scales[column];
        }
    }
}

/* Likewise, its decode_function. */
static ALWAYS_INLINE void scales_decode(const struct packed_weight *weight, int64_t panel,
                                        int64_t first, float values[restrict][NR], const int bits,
                                        int32_t (*read_level)(uint32_t word, int element))
{
    const int word_levels = 32 / bits;
    const struct scale_record *record = scales_record(weight, panel, first);
    const uint32_t *words =
        (const uint32_t *)packed_weight_panel(weight, panel) + first / word_levels * NR;
    int32_t zero_points[NR];
    for (int i = 0; i < NR; i++)
        zero_points[i] = (int32_t)record->zero_points[i];
    for (int64_t at = 0; at < DECODED_ELEMENTS; at += word_levels, words += NR) {
        for (int i = 0; i < NR; i++) {
#pragma GCC unroll 8
            for (int j = 0; j < word_levels; j++)
                values[at + j][i] =
                    (float)(read_level(words[i], j) - zero_points[i]) * record->scales[i];
        }
    }
}

#endif
