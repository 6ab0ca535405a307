/* What formats that take a floating A have in common. */
#ifndef GEMM_FORMATS_COMMON_FLOATS_H
#define GEMM_FORMATS_COMMON_FLOATS_H

#include "daemon/gemm/format.h"

/* A method's `takes`, for f32, bf16 and f16, unless the weight has SCALING_WIDE_A. */
bool floats_are_taken(const struct packed_weight *weight, amxgemm_dtype a_dtype);

/* The same, for a weight that has SCALING_WIDE_A. */
bool floats_are_taken_wide(const struct packed_weight *weight, amxgemm_dtype a_dtype);

/* Widens them exactly. */
extern const struct a_packer a_as_f32;

#endif
