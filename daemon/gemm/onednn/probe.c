/* Makes values on which any other order of summation, or a saturating instruction, would show. */
#include "daemon/gemm/onednn/probe.h"

#include "daemon/gemm/onednn/generator.h"
#include "daemon/platform/arithmetic.h"

#include <stdalign.h>
#include <stdlib.h>

#define ROWS (GENERATOR_MAX_ROWS + KERNEL_SPARE_ROWS)

struct operands {
    alignas(CHUNK_BYTES) char a[ROWS * MAX_KC * CHUNK_BYTES];
    char w[MAX_KC * PANEL_CHUNK_BYTES];
    char accumulators[2][ROWS * ACCUMULATOR_ROW_BYTES];
};

/* Integers take all bits at random. Floating values take a random sign and fraction, and one of
 * eight exponents, so that nearly every addition rounds. */
static void fill(char *out, int64_t words, amxgemm_dtype dtype, unsigned seed)
{
    uint32_t random_bits = dtype == AMXGEMM_S8    ? ~0U
                           : dtype == AMXGEMM_F32 ? 0x83FFFFFF
                                                  : 0x83FF83FF;
    uint32_t fixed_bits = 0x3C003C00 & ~random_bits;
    for (int64_t i = 0; i < words; i++) {
        uint32_t bits = (uint32_t)rand_r(&seed) << 16 ^ (uint32_t)rand_r(&seed);
        ((uint32_t *)out)[i] = (bits & random_bits) | fixed_bits;
    }
}

static void run(const struct method *method, const struct kernel *kernel, struct tile_shape shape,
                int thread, struct operands *space, char *accumulators)
{
    struct kernel_call call = {
        .kernel = kernel,
        .thread = thread,
        .rows = shape.rows,
        .mr = kernel->mr,
        .panels = 1,
        .chunks = shape.chunks,
        .a = space->a,
        .w = space->w,
        .accumulators = accumulators,
        .accumulate = shape.accumulate,
    };
    for (int64_t row = 0; row < shape.rows; row++) {
        int64_t first = round_down(row, call.mr);
        int64_t rows = smaller(call.mr, shape.rows - first);
        char *tile = space->a + first * shape.chunks * CHUNK_BYTES;
        for (int64_t chunk = 0; chunk < shape.chunks; chunk++)
            fill(tile + kernel_a_offset(kernel, rows, shape.chunks, row - first, chunk),
                 CHUNK_WORDS, method->onednn_dtype, row * shape.chunks + chunk);
        fill(accumulators + row * ACCUMULATOR_ROW_BYTES, NR,
             method->is_exact ? AMXGEMM_S8 : AMXGEMM_F32, ~row);
    }
    unsigned modes = method_enter_modes(method);
    kernel->multiply(&call);
    method_leave_modes(modes);
}

bool probe_same_bits(const struct method *method, const struct kernel *kernel,
                     const struct kernel *twin, struct tile_shape shape, int thread)
{
    struct operands *space = aligned_alloc(alignof(struct operands), sizeof *space);
    if (!space)
        return false;
    fill(space->w, shape.chunks * CHUNK_WORDS * NR, method->onednn_dtype, UINT16_MAX);
    run(method, kernel, shape, thread, space, space->accumulators[0]);
    run(method, twin, shape, thread, space, space->accumulators[1]);

    bool same = true;
    for (int64_t at = 0; at < shape.rows * ACCUMULATOR_ROW_BYTES; at += ACCUMULATOR_ROW_BYTES)
        same = same && memcmp(space->accumulators[0] + at, space->accumulators[1] + at,
                              PANEL_WORD_BYTES) == 0;
    free(space);
    return same;
}
