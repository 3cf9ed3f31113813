#pragma once

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TARGET
#include "cpu/isa/lanewise.h"

enum { TILE_VECTORS = 4 }; // 24 of the 32 registers hold sums
enum { FUSES = true };

INLINED Vector splat(Real x) { return BY_DTYPE(vdupq_n_f32, vdupq_n_f64)(x); }
INLINED Vector fused(Vector a, Vector b, Vector c) {
  return BY_DTYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
}
INLINED Vector square_root(Vector x) { return BY_DTYPE(vsqrtq_f32, vsqrtq_f64)(x); }

INLINED Vector at_most(Vector x, Real limit) {
  return BY_DTYPE(vminq_f32, vminq_f64)(splat(limit), x);
}

INLINED Vector at_least(Vector x, Real limit) {
  return BY_DTYPE(vmaxq_f32, vmaxq_f64)(splat(limit), x);
}
