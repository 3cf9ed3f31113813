#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512dq")))
#include "cpu/isa/vector.h"

enum { TILE_VECTORS = 4 }; // 24 of the 32 registers hold sums

typedef BY_DTYPE(__mmask16, __mmask8) LaneMask;

INLINED Vector splat(Real x) { return BY_DTYPE(_mm512_set1_ps, _mm512_set1_pd)(x); }
INLINED Vector fused(Vector a, Vector b, Vector c) {
  return BY_DTYPE(_mm512_fmadd_ps, _mm512_fmadd_pd)(a, b, c);
}
INLINED Vector square_root(Vector x) { return BY_DTYPE(_mm512_sqrt_ps, _mm512_sqrt_pd)(x); }
INLINED LaneMask first_lanes(int count) { return (LaneMask)((1U << count) - 1); }

INLINED Vector load_first(const Real *from, int count) {
  return BY_DTYPE(_mm512_maskz_loadu_ps, _mm512_maskz_loadu_pd)(first_lanes(count), from);
}

INLINED void store_first(Real *to, Vector x, int count) {
  BY_DTYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(to, first_lanes(count), x);
}

INLINED Vector at_most(Vector x, Real limit) {
  return BY_DTYPE(_mm512_min_ps, _mm512_min_pd)(splat(limit), x);
}

INLINED Vector at_least(Vector x, Real limit) {
  return BY_DTYPE(_mm512_max_ps, _mm512_max_pd)(splat(limit), x);
}
