#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512dq")))
#include "cpu/isa/vector.h"

enum { TILE_VECTORS = 4 }; // 24 of the 32 registers hold sums
enum { FUSES = true };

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

INLINED Vector every_other(Vector a, Vector b, Word first) {
  const Bits lanes = BY_DTYPE(((Bits){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30}),
                              ((Bits){0, 2, 4, 6, 8, 10, 12, 14}));
  return BY_DTYPE(_mm512_permutex2var_ps, _mm512_permutex2var_pd)(a, (__m512i)(lanes + first), b);
}

INLINED Vector evens(Vector a, Vector b) { return every_other(a, b, 0); }
INLINED Vector odds(Vector a, Vector b) { return every_other(a, b, 1); }

INLINED Counters wide_product(Counters x, uint32_t factor, Counters *high) {
  __m512i factors = _mm512_set1_epi64(factor), even = _mm512_mul_epu32((__m512i)x, factors);
  __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)x, 32), factors);
  *high = (Counters)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
  return (Counters)_mm512_mask_shuffle_epi32(even, 0xaaaa, odd, _MM_PERM_CDAB);
}
