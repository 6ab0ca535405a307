/* OpenBLAS's sgemm as a worker, for one weight. It has no call that packs a weight beforehand. */
#include "bench/harness/worker.h"
#include "bench/peers/blas.h"

#include <stdio.h>

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct matrices *matrices = context;
    struct workload workload = model_step(model, 0);
    if (model->weights > 1 || workload.w != AMXGEMM_F32)
        return NULL;
    matrices_prepare(matrices, &workload);
    snprintf(implementation, WORKER_TEXT_BYTES, "cblas_sgemm:%s", openblas_get_corename());
    return matrices->c.base;
}

static void multiply(void *context, int weight)
{
    (void)weight;
    const struct matrices *x = context;
    cblas_sgemm(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_TRANS, x->m, x->n, x->k, 1, x->a.base,
                x->lda, x->w.base, x->k, 0, x->c.base, x->ldc);
}

int main(void)
{
    static struct matrices matrices;
    worker_serve(&(struct worker){openblas_get_config(), prepare, multiply, &matrices});
    return 0;
}
