/* What the workers for oneMKL and OpenBLAS share. The libraries' calls, in the interface with
 * 32-bit sizes, are declared here so that the linters need neither library. */
#ifndef BENCH_PEERS_BLAS_H
#define BENCH_PEERS_BLAS_H

#include "bench/harness/workload.h"

#include <stddef.h>
#include <stdint.h>

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_NO_TRANS = 111,
    CBLAS_TRANS = 112,
    CBLAS_PACKED = 151,
    CBLAS_B_MATRIX = 162,
    CBLAS_FIX_OFFSET = 173
};

/* OpenBLAS */

char *openblas_get_config(void);
char *openblas_get_corename(void);
void cblas_sgemm(int layout, int a_form, int b_form, int m, int n, int k, float alpha,
                 const void *a, int lda, const void *b, int ldb, float beta, void *c, int ldc);

/* oneMKL */

void MKL_Get_Version_String(char *text, int bytes);

size_t cblas_sgemm_pack_get_size(int matrix, int m, int n, int k);
void cblas_sgemm_pack(int layout, int matrix, int form, int m, int n, int k, float alpha,
                      const void *source, int ld, void *packed);
void cblas_sgemm_compute(int layout, int a_form, int b_form, int m, int n, int k, const void *a,
                         int lda, const void *b, int ldb, float beta, void *c, int ldc);

size_t cblas_gemm_bf16bf16f32_pack_get_size(int matrix, int m, int n, int k);
void cblas_gemm_bf16bf16f32_pack(int layout, int matrix, int form, int m, int n, int k,
                                 const void *source, int ld, void *packed);
void cblas_gemm_bf16bf16f32_compute(int layout, int a_form, int b_form, int m, int n, int k,
                                    float alpha, const void *a, int lda, const void *b, int ldb,
                                    float beta, void *c, int ldc);

/* In the row-major layout, A is the unsigned one. */
size_t cblas_gemm_s8u8s32_pack_get_size(int matrix, int m, int n, int k);
void cblas_gemm_s8u8s32_pack(int layout, int matrix, int form, int m, int n, int k,
                             const void *source, int ld, void *packed);
void cblas_gemm_s8u8s32_compute(int layout, int a_form, int b_form, int offset_form, int m, int n,
                                int k, float alpha, const void *a, int lda, int8_t a_offset,
                                const void *b, int ldb, int8_t b_offset, float beta, void *c,
                                int ldc, const int32_t *c_offset);

/* A workload's operands as a BLAS takes them, on huge pages. */
struct matrices {
    struct workload workload;
    int m, n, k, lda, ldc;
    struct mapping a, w, c; /* W is N x K */
};

/* Starts from zeroes, or replaces the last workload's. */
void matrices_prepare(struct matrices *matrices, const struct workload *workload);

#endif
