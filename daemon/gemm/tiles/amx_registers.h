/* What the AMX kernels have in common: the roles of the eight tiles. */
#ifndef GEMM_TILES_AMX_REGISTERS_H
#define GEMM_TILES_AMX_REGISTERS_H

#include "daemon/gemm/tiles/trickle.h"
#include "daemon/platform/tiles.h"

enum {
    ACC0,
    ACC1,
    ACC2,
    ACC3,
    A0,
    A1,
    W0,
    W1
};

#define MR (2 * TILE_HEIGHT)

/* These two act on a pair of tiles, which is a panel wide. */
#define BEGIN_ACC(left, right, earlier, stride, accumulate)                                        \
    do {                                                                                           \
        if (accumulate) {                                                                          \
            TILE_STREAM(left, earlier, stride);                                                    \
            TILE_STREAM(right, (earlier) + TILE_ROW_BYTES, stride);                                \
        } else {                                                                                   \
            TILE_ZERO(left);                                                                       \
            TILE_ZERO(right);                                                                      \
        }                                                                                          \
    } while (0)

#define STORE_ACC(left, right, out, stride)                                                        \
    do {                                                                                           \
        TILE_STORE(left, out, stride);                                                             \
        TILE_STORE(right, (out) + TILE_ROW_BYTES, stride);                                         \
    } while (0)

/* Defines `name` to run an inline function with AVX-512 if there is any. A hypervisor or an
 * emulator may offer AMX alone. */
#define WITH_WIDEST_VECTORS(name, function, type)                                                  \
    __attribute__((target("avx512f"))) static void name##_avx512(const type *argument)             \
    {                                                                                              \
        function(argument);                                                                        \
    }                                                                                              \
    static void name(const type *argument)                                                         \
    {                                                                                              \
        if (__builtin_cpu_supports("avx512f"))                                                     \
            name##_avx512(argument);                                                               \
        else                                                                                       \
            function(argument);                                                                    \
    }

#endif
