// Any processor: 128-bit vectors, which every 64-bit one has.
#pragma once

#include <math.h>

#define VECTOR_BYTES 16
#define TARGET
#include "cpu/isa/lanewise.h"

enum { TILE_VECTORS = 2 };
enum { FUSES = false }; // fused() rounds its product

// No arithmetic, which would change an integer's bits.
INLINED Vector splat(Real x) { return BY_DTYPE(((Vector){x, x, x, x}), ((Vector){x, x})); }
INLINED Vector fused(Vector a, Vector b, Vector c) { return a * b + c; }

INLINED Vector square_root(Vector x) {
  UNROLLED for (int i = 0; i < LANES; i++) x[i] = BY_DTYPE(sqrtf, sqrt)(x[i]);
  return x;
}

INLINED Vector at_most(Vector x, Real limit) { return WHERE(x > limit, splat(limit), x); }
INLINED Vector at_least(Vector x, Real limit) { return WHERE(x < limit, splat(limit), x); }
