/* oneMKL as a worker, for one weight, which is packed beforehand. It has no s8 x s8. */
#include "bench/harness/worker.h"
#include "bench/peers/blas.h"

#include <stdio.h>

struct rival {
    struct matrices matrices;
    struct mapping packed;
};

/* Returns the name of the call that will multiply. */
static const char *pack(const struct matrices *x, struct mapping *packed)
{
    if (x->workload.w == AMXGEMM_F32) {
        *packed = workload_allocate(cblas_sgemm_pack_get_size(CBLAS_B_MATRIX, x->m, x->n, x->k));
        cblas_sgemm_pack(CBLAS_ROW_MAJOR, CBLAS_B_MATRIX, CBLAS_TRANS, x->m, x->n, x->k, 1,
                         x->w.base, x->k, packed->base);
        return "cblas_sgemm_compute";
    }
    if (x->workload.w == AMXGEMM_BF16) {
        *packed = workload_allocate(
            cblas_gemm_bf16bf16f32_pack_get_size(CBLAS_B_MATRIX, x->m, x->n, x->k));
        cblas_gemm_bf16bf16f32_pack(CBLAS_ROW_MAJOR, CBLAS_B_MATRIX, CBLAS_TRANS, x->m, x->n, x->k,
                                    x->w.base, x->k, packed->base);
        return "cblas_gemm_bf16bf16f32_compute";
    }
    *packed = workload_allocate(cblas_gemm_s8u8s32_pack_get_size(CBLAS_B_MATRIX, x->m, x->n, x->k));
    cblas_gemm_s8u8s32_pack(CBLAS_ROW_MAJOR, CBLAS_B_MATRIX, CBLAS_TRANS, x->m, x->n, x->k,
                            x->w.base, x->k, packed->base);
    return "cblas_gemm_s8u8s32_compute";
}

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct rival *rival = context;
    struct workload workload = model_step(model, 0);
    if (model->weights > 1 || workload.a == AMXGEMM_S8)
        return NULL;
    mapping_close(&rival->packed);
    matrices_prepare(&rival->matrices, &workload);
    snprintf(implementation, WORKER_TEXT_BYTES, "%s", pack(&rival->matrices, &rival->packed));
    return rival->matrices.c.base;
}

static void multiply(void *context, int weight)
{
    (void)weight;
    const struct rival *rival = context;
    const struct matrices *x = &rival->matrices;
    const void *w = rival->packed.base;
    if (x->workload.w == AMXGEMM_F32)
        cblas_sgemm_compute(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_PACKED, x->m, x->n, x->k,
                            x->a.base, x->lda, w, x->k, 0, x->c.base, x->ldc);
    else if (x->workload.w == AMXGEMM_BF16)
        cblas_gemm_bf16bf16f32_compute(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_PACKED, x->m, x->n,
                                       x->k, 1, x->a.base, x->lda, w, x->k, 0, x->c.base, x->ldc);
    else
        cblas_gemm_s8u8s32_compute(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_PACKED, CBLAS_FIX_OFFSET,
                                   x->m, x->n, x->k, 1, x->a.base, x->lda, 0, w, x->k, 0, 0,
                                   x->c.base, x->ldc, &(int32_t){0});
}

int main(void)
{
    static struct rival rival;
    char about[256] = "";
    MKL_Get_Version_String(about, sizeof about - 1);
    const char *version = about + strcspn(about, "0123456789");
    char name[WORKER_TEXT_BYTES];
    snprintf(name, sizeof name, "oneMKL %.*s", (int)strspn(version, "0123456789."), version);
    worker_serve(&(struct worker){name, prepare, multiply, &rival});
    return 0;
}
