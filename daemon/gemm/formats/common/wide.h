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

#include "daemon/gemm/packed_weight.h"

#define WIDE_CHUNK_ELEMENTS INT64_C(64)
#define DECODED_ELEMENTS INT64_C(32)

/* Writes a panel's values, as read_row gives them, from element `first` of K, which is below k and
 * a multiple of DECODED_ELEMENTS. Those beyond n or k may be anything. */
typedef void decode_function(const struct packed_weight *weight, int64_t panel, int64_t first,
                             float values[restrict DECODED_ELEMENTS][NR]);

/* Does the whole of a call by decoding in registers, with the same bits; or returns false, if that
 * would not pay. The call is the f32 kernel's, but that `w` is still the stored slice. */
typedef bool fused_function(const struct kernel_call *call, const struct call_site *site);

/* Each by the instruction set of its vectors. */
struct decoder {
    decode_function *decode[ISA_AMX];
    fused_function *fused[ISA_AMX]; /* may be NULL */
};

#define DECODE_WITH(name, function, instructions)                                                  \
    __attribute__((target(instructions))) static void name(                                        \
        const struct packed_weight *weight, int64_t panel, int64_t first,                          \
        float values[restrict DECODED_ELEMENTS][NR])                                               \
    {                                                                                              \
        function(weight, panel, first, values);                                                    \
    }

/* Makes a decoder of an inline decode_function in plain C, for the compiler to vectorise. */
#define DEFINE_DECODER(name, function)                                                             \
    DECODE_WITH(name##_portable, function, "sse2")                                                 \
    DECODE_WITH(name##_avx2, function, "avx2")                                                     \
    DECODE_WITH(name##_avx512f, function, "avx512f")                                               \
    static const struct decoder name = {.decode = {name##_portable, name##_avx2, name##_avx512f}}

/* The initialiser of a format's wide method, which goes last in its list. */
#define WIDE_METHOD(its_format)                                                                    \
    {                                                                                              \
        .format = (its_format), .takes = wide_takes, .a_packer = &a_for_wide,                      \
        .kernels = wide_kernels, .multiply = wide_multiply,                                        \
    }

bool wide_takes(const struct packed_weight *weight, amxgemm_dtype a_dtype);
extern const struct a_packer a_for_wide;
extern const struct kernel *const wide_kernels[];
void wide_multiply(struct kernel_call *call, const struct call_site *site);

/* A format's read_row, by way of its decoder. */
void wide_read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out);

/* Rounds decoded values to a chunk of a bf16 panel. Subnormals may become zero. */
typedef void round_function(uint32_t *restrict words, const float *restrict values);
round_function round_decoded_portable, round_decoded_avx512bf16;

#endif
