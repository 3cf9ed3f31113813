// Integers in the lanes of a Vector: the bits of an i32 beside f32, and a whole number in f64. So
// kernels that only move elements serve both types. base/dtype.h explains missing integers.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/math.h"

#if REAL_BITS == 32

typedef int32_t Integers __attribute__((vector_size(VECTOR_BYTES)));

INLINED Integers is_missing(Vector a) { return (Integers)a == MISSING_INTEGER; }

INLINED Vector missing_where(Integers is_bad, Bits result) {
  return WHERE(is_bad, (Vector)((Integers){0} + MISSING_INTEGER), (Vector)result);
}

INLINED Vector to_real(Vector a) {
  return WHERE(is_missing(a), splat(NAN), __builtin_convertvector((Integers)a, Vector));
}

INLINED Vector to_integer(Vector a) {
  Integers fits = magnitude(a) < 0x1p31F;
  return missing_where(~fits, (Bits) __builtin_convertvector(WHERE(fits, a, splat(0)), Integers));
}

// A sum has overflowed if its sign is that of neither term.
INLINED Vector integer_sum(Vector a, Vector b) {
  Bits sum = (Bits)a + (Bits)b;
  Integers overflows = (Integers)(((Bits)a ^ sum) & ((Bits)b ^ sum)) < 0;
  return missing_where(overflows | is_missing(a) | is_missing(b), sum);
}

INLINED Vector integer_negation(Vector a) { return (Vector)(-(Bits)a); }

// A product that has overflowed is far from that of the reals.
INLINED Vector integer_product(Vector a, Vector b) {
  Bits product = (Bits)a * (Bits)b;
  return missing_where(~(magnitude(to_real(a) * to_real(b) - to_real((Vector)product)) < 0x1p30F),
                       product);
}

INLINED Vector integer_quotient(Vector a, Vector b) {
  Integers is_bad = is_missing(a) | is_missing(b) | ((Integers)b == 0);
  Integers x = (Integers)a & ~is_bad, y = (Integers)b | is_bad, quotient = x / y;
  return missing_where(is_bad, (Bits)(quotient + ((quotient * y != x) & ((x ^ y) < 0))));
}

INLINED Vector integer_remainder(Vector a, Vector b) {
  Vector quotient = integer_quotient(a, b);
  return missing_where(is_missing(quotient), (Bits)a - (Bits)quotient * (Bits)b);
}

INLINED Bits integer_greater(Vector a, Vector b) {
  return (Bits)(((Integers)a > (Integers)b) & ~is_missing(b));
}
INLINED Bits integer_equal(Vector a, Vector b) {
  return (Bits)(((Integers)a == (Integers)b) & ~is_missing(b));
}

#else

// An operand is taken to be whole already. Adding 0 turns -0 into 0.
INLINED Vector in_range(Vector x) { return WHERE(magnitude(x) < 0x1p31, x + 0, splat((Real)NAN)); }

INLINED Vector to_real(Vector a) { return a; }
INLINED Vector to_integer(Vector a) {
  return in_range(with_sign_of(vector_floor(magnitude(a)), a));
}
INLINED Vector integer_sum(Vector a, Vector b) { return in_range(a + b); }
INLINED Vector integer_negation(Vector a) { return -a; }
INLINED Vector integer_product(Vector a, Vector b) { return in_range(a * b); }
INLINED Vector integer_quotient(Vector a, Vector b) { return in_range(vector_floor(a / b)); }
INLINED Vector integer_remainder(Vector a, Vector b) { return a - integer_quotient(a, b) * b; }
INLINED Bits integer_greater(Vector a, Vector b) { return (Bits)(a > b); }
INLINED Bits integer_equal(Vector a, Vector b) { return (Bits)(a == b); }

#endif

// A position, as a real or as an i32.
INLINED void store_position(Real *to, int64_t position, bool as_i32) {
  if (REAL_BITS == 32 && as_i32) {
    memcpy(to, &(int32_t){(int32_t)position}, sizeof(int32_t));
  } else {
    *to = (Real)position;
  }
}

// Written so that it compiles to no branch on the index: 0 is as likely as any.
INLINED int64_t clamped_index(const Real *index, bool is_i32, int64_t length) {
  if (REAL_BITS == 32 && is_i32) {
    int32_t whole;
    memcpy(&whole, index, sizeof whole);
    return smaller(larger(whole, 0), length - 1);
  }
  return smaller(
      (int64_t)WHERE(splat(*index) > 0, at_most(splat(*index), (Real)length), splat(0))[0],
      length - 1);
}

// The same for a vector of them.
INLINED Bits clamped_indices(Vector index, bool is_i32, int64_t length) {
#if REAL_BITS == 32
  Vector limited = WHERE(index > 0, at_most(index, 0x1p30F), splat(0));
  Integers whole = is_i32 ? (Integers)index : __builtin_convertvector(limited, Integers);
  Integers last = (Integers){0} + (int32_t)smaller(length - 1, INT32_MAX);
  return (Bits)WHERE(whole > last, (Vector)last, WHERE(whole > 0, (Vector)whole, splat(0)));
#else
  (void)is_i32;
  Vector whole = vector_floor(WHERE(index > 0, at_most(index, (Real)(length - 1)), splat(0)));
  return (Bits)(whole + ALL_WHOLE) ^ (Bits)splat(ALL_WHOLE);
#endif
}
