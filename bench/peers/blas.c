/* Keeps W for as long as the workloads share it. */
#include "bench/peers/blas.h"

void matrices_prepare(struct matrices *matrices, const struct workload *workload)
{
    if (!workload_shares_weight(workload, &matrices->workload)) {
        mapping_close(&matrices->w);
        matrices->w = workload_create_w(workload);
    }
    mapping_close(&matrices->a);
    mapping_close(&matrices->c);
    *matrices = (struct matrices){
        .workload = *workload,
        .m = (int)workload->m,
        .n = (int)workload->n,
        .k = (int)workload->k,
        .lda = (int)workload_lda(workload),
        .ldc = (int)workload_ldc(workload),
        .a = workload_allocate(workload_a_bytes(workload)),
        .w = matrices->w,
        .c = workload_allocate(workload_c_bytes(workload)),
    };
    workload_fill_a(workload, matrices->a.base);
    memset(matrices->c.base, 0xFF, workload_c_bytes(workload));
}
