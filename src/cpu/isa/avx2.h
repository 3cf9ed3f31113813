#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma")))
#include "cpu/isa/vector.h"

enum { TILE_VECTORS = 2 }; // 12 of the 16 registers hold sums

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
