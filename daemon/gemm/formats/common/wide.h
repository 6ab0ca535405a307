/* The *wide* method, by which any quantised format meets activations of 16 bits or more. A is not
 * quantised. Instead each slice of a panel is decoded into the thread's scratch, once for all the
 * rows of a block, and is multiplied there by another format's kernel:
 *
 *     on AMX     as bf16, with the bits of a bf16 weight converted from read_row's values
 *     elsewhere  as f32, with the bits of an f32 weight that has those values
 *
 * A format takes part by having chunks of WIDE_CHUNK_ELEMENTS, a decoder, and a WIDE_METHOD. */
#ifndef GEMM_FORMATS_COMMON_WIDE_H
#define GEMM_FORMATS_COMMON_WIDE_H

#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/packed_weight.h"
#include "daemon/gemm/tiles/tile.h"

#define WIDE_CHUNK_ELEMENTS INT64_C(64)
#define DECODED_ELEMENTS INT64_C(32)

/* Writes a panel's values, as read_row gives them, from element `first` of K, which is below k and
 * a multiple of DECODED_ELEMENTS. Those beyond n or k may be anything. */
typedef void decode_function(const struct packed_weight *weight, int64_t panel, int64_t first,
                             float values[restrict DECODED_ELEMENTS][NR]);

/* Does the whole of a call by decoding in registers, with the same bits; or returns false, if that
 * would not pay. The call is the f32 kernel's, but that `w` is still the stored slice. */
typedef bool fused_function(const struct kernel_call *call, const struct call_site *site);

/* What lasts from one chunk of a slice to the next. */
struct rounding {
    _Alignas(LINE_BYTES) char memo[5 * LINE_BYTES]; /* the format's own; zeroes at first */
    const struct packed_weight *weight;
    int64_t panel;
};

/* Rounds the same values to a chunk of a bf16 panel, in which subnormals may become zero. It may
 * use AVX512-VBMI and AVX512-BF16, which every real AMX core has. */
typedef void round_function(struct rounding *rounding, int64_t first, char *restrict chunk);

/* The arrays go by the instruction set of their vectors. Only `decode` is needed. */
struct decoder {
    decode_function *decode[ISA_AMX];
    fused_function *fused[ISA_AMX];
    round_function *round;

    /* If set, a weight without groups is decoded *bare*, without the scales that this returns for a
     * panel. They multiply the sums instead, which saves work and a rounding. */
    const float *(*channel_scales)(const struct packed_weight *weight, int64_t panel);
};

/* For a format that has them all, from tiles/decoding.h, with names that start with `prefix`. */
#define DEFINE_TUNED_DECODER(name, portable, prefix, its_channel_scales)                           \
    decode_function prefix##_decode_avx2, prefix##_decode_avx512bw;                                \
    fused_function prefix##_fused_avx2, prefix##_fused_avx512bw;                                   \
    round_function prefix##_round_avx512vbmi;                                                      \
    static const struct decoder name = {                                                           \
        {portable, prefix##_decode_avx2, prefix##_decode_avx512bw},                                \
        {NULL, prefix##_fused_avx2, prefix##_fused_avx512bw},                                      \
        prefix##_round_avx512vbmi,                                                                 \
        its_channel_scales}

/* The initialiser of a format's wide method, which goes last in its list. */
#define WIDE_METHOD(its_format)                                                                    \
    {                                                                                              \
        .format = (its_format), .takes = floats_are_taken_wide, .a_packer = &a_for_wide,           \
        .kernels = wide_kernels, .multiply = wide_multiply, .skip_finish = wide_skip_finish,       \
    }

extern const struct a_packer a_for_wide;
extern const struct kernel *const wide_kernels[];
void wide_multiply(struct kernel_call *call, const struct call_site *site);
bool wide_skip_finish(const struct packed_weight *weight, const struct row_group *group,
                      struct span panels, struct direct_c *direct);

/* From what a decode_function writes to what a round_function does. */
void round_decoded_avx512vbmi(char *restrict chunk, const float *restrict values);

#endif
