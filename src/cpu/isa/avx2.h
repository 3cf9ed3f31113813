#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma")))
#include "cpu/isa/vector.h"

enum { TILE_VECTORS = 2 }; // 12 of the 16 registers hold sums
enum { FUSES = true };

INLINED Vector splat(Real x) { return BY_DTYPE(_mm256_set1_ps, _mm256_set1_pd)(x); }
INLINED Vector fused(Vector a, Vector b, Vector c) {
  return BY_DTYPE(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c);
}
INLINED Vector square_root(Vector x) { return BY_DTYPE(_mm256_sqrt_ps, _mm256_sqrt_pd)(x); }

INLINED __m256i first_lanes(int count) {
  const Vector positions = BY_DTYPE(((Vector){0, 1, 2, 3, 4, 5, 6, 7}), ((Vector){0, 1, 2, 3}));
  return (__m256i)(positions < splat((Real)count));
}

INLINED Vector load_first(const Real *from, int count) {
  return BY_DTYPE(_mm256_maskload_ps, _mm256_maskload_pd)(from, first_lanes(count));
}

INLINED void store_first(Real *to, Vector x, int count) {
  BY_DTYPE(_mm256_maskstore_ps, _mm256_maskstore_pd)(to, first_lanes(count), x);
}

INLINED Vector at_most(Vector x, Real limit) {
  return BY_DTYPE(_mm256_min_ps, _mm256_min_pd)(splat(limit), x);
}

INLINED Vector at_least(Vector x, Real limit) {
  return BY_DTYPE(_mm256_max_ps, _mm256_max_pd)(splat(limit), x);
}

// Shuffles work within each half of a vector, which leaves its middle quarters swapped.
INLINED Vector in_order(Vector x) { return (Vector)_mm256_permute4x64_pd((__m256d)x, 0xd8); }

INLINED Vector evens(Vector a, Vector b) {
  return in_order(BY_DTYPE(_mm256_shuffle_ps(a, b, 0x88), _mm256_unpacklo_pd(a, b)));
}

INLINED Vector odds(Vector a, Vector b) {
  return in_order(BY_DTYPE(_mm256_shuffle_ps(a, b, 0xdd), _mm256_unpackhi_pd(a, b)));
}

INLINED Counters wide_product(Counters x, uint32_t factor, Counters *high) {
  __m256i factors = _mm256_set1_epi64x(factor), even = _mm256_mul_epu32((__m256i)x, factors);
  __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)x, 32), factors);
  *high = (Counters)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xaa);
  return (Counters)_mm256_blend_epi32(even, _mm256_slli_epi64(odd, 32), 0xaa);
}
