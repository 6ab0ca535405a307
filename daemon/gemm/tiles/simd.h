/* Lets one text serve both widths of vector. Before including this file, a kernel defines
 * VECTOR_BITS, 256 or 512, and `lane`, the type of an accumulator. */
#ifndef GEMM_TILES_SIMD_H
#define GEMM_TILES_SIMD_H

#include <immintrin.h>

typedef lane vector __attribute__((vector_size(VECTOR_BITS / 8)));

#if VECTOR_BITS == 512
#define SIMD(operation) _mm512_##operation
#define LOAD_HALF_VECTOR(address) _mm256_loadu_si256((const __m256i_u *)(address))
#define LOAD_QUARTER_VECTOR(address) _mm_loadu_si128((const __m128i_u *)(address))
#define LOWER_HALF(whole) _mm512_castsi512_si256(whole)
#define UPPER_HALF(whole) _mm512_extracti64x4_epi64(whole, 1)
typedef __m512i integers;
#else
#define SIMD(operation) _mm256_##operation
#define LOAD_HALF_VECTOR(address) _mm_loadu_si128((const __m128i_u *)(address))
#define LOAD_QUARTER_VECTOR(address) _mm_loadu_si64(address)
#define LOWER_HALF(whole) _mm256_castsi256_si128(whole)
#define UPPER_HALF(whole) _mm256_extracti128_si256(whole, 1)
typedef __m256i integers;
#endif

#endif
