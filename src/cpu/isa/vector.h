// The types that kernels are written in. Define REAL_BITS, VECTOR_BYTES and TARGET first.
//
// Arithmetic, comparisons and bit operations are the compiler's vector extensions. An instruction
// set adds only what those lack:
// - splat(), fused(), square_root(), load_first() and store_first();
// - at_most() and at_least(), which keep a NaN;
// - evens() and odds(), which give every other lane of two vectors in a row;
// - wide_product(), which gives the low half of each lane's product and stores the high half.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/system.h" // for what it says to the assembler on Windows

#if REAL_BITS == 32
typedef float Real;
typedef uint32_t Word;
#define BY_DTYPE(f32, f64) f32
#else
typedef double Real;
typedef uint64_t Word;
#define BY_DTYPE(f32, f64) f64
#endif

typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Word Bits __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Counters __attribute__((vector_size(VECTOR_BYTES)));
enum { LANES = VECTOR_BYTES / sizeof(Real) };

// Each function names its instruction set, so that the build needs no -m flag.
#define KERNEL static inline TARGET
#define INLINED KERNEL __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

INLINED Vector load(const Real *from) {
  Vector x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINED void store(Real *to, Vector x) { memcpy(to, &x, sizeof x); }

#define WHERE(comparison, yes, no) blend((Bits)(comparison), yes, no)

INLINED Vector blend(Bits mask, Vector yes, Vector no) {
  return (Vector)((mask & (Bits)yes) | (~mask & (Bits)no));
}
