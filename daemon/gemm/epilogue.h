/* Turns a finished row of accumulators into a row of C. It is the same for every format. */
#ifndef GEMM_EPILOGUE_H
#define GEMM_EPILOGUE_H

#include "daemon/gemm/kernel.h"
#include "proto/number.h"

/* Uses up the accumulators. */
typedef void epilogue_function(const struct summed_row *row);

/* The same code and the same bits, in wider vectors. */
epilogue_function epilogue_portable, epilogue_avx2, epilogue_avx512f;

static inline epilogue_function *epilogue_select(enum isa isa)
{
    static epilogue_function *const by_vectors[] = {epilogue_portable, epilogue_avx2,
                                                    epilogue_avx512f};
    return by_vectors[isa_vectors(isa)];
}

/* Where the row's first column goes. */
static inline char *epilogue_c(const struct summed_row *row)
{
    const struct row_group *group = row->target.group;
    return group->c + row->target.row * group->c_stride_bytes +
           row->first_column * number_bytes(group->c_dtype);
}

/* Whether it would only copy the accumulators. */
static inline bool epilogue_is_a_copy(const struct row_group *group)
{
    return group->c_dtype == AMXGEMM_S32 || (group->c_dtype == AMXGEMM_F32 && group->alpha == 1 &&
                                             group->beta == 0 && !group->a_scales && !group->bias &&
                                             !group->mul && group->activation == AMXGEMM_ACT_NONE);
}

#endif
