// Vector exp, log and their relatives, to a few units in the last place. NaN gives NaN.
#pragma once

#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "cpu/isa/vector.h"

enum { FRACTION_BITS = BY_DTYPE(23, 52), EXPONENT_BIAS = BY_DTYPE(127, 1023) };

// From here up every number is whole. Adding 1.5 times it rounds to a whole number in the low bits.
#define ALL_WHOLE BY_DTYPE(0x1p23F, 0x1p52)
#define ROUNDER (ALL_WHOLE * (Real)1.5)
#define SIGN_BIT ((Word)1 << (REAL_BITS - 1))

// log(2) in two parts, the first short enough that its product with an exponent is exact.
#define LOG2_HIGH BY_DTYPE(0x1.62e4p-1F, 0x1.62e42feep-1)
#define LOG2_LOW BY_DTYPE(0x1.7f7d1cp-20F, 0x1.a39ef35793c76p-33)

INLINED Vector magnitude(Vector x) { return (Vector)((Bits)x & ~SIGN_BIT); }
INLINED Vector with_sign_of(Vector size, Vector x) {
  return (Vector)((Bits)size | ((Bits)x & SIGN_BIT));
}

// The coefficients start with that of the highest power.
INLINED Vector polynomial(Vector x, const double *coefficients, int count) {
  Vector sum = splat((Real)coefficients[0]);
  UNROLLED for (int i = 1; i < count; i++) sum = fused(sum, x, splat((Real)coefficients[i]));
  return sum;
}

// Ties go to the even neighbour.
INLINED Vector vector_round(Vector x) {
  Vector size = magnitude(x);
  return WHERE(size < ALL_WHOLE, with_sign_of(size + ALL_WHOLE - ALL_WHOLE, x), x);
}

INLINED Vector vector_floor(Vector x) {
  Vector nearest = vector_round(x);
  return WHERE(nearest > x, nearest - 1, nearest);
}

INLINED Vector power_of_two(Vector whole) {
  return (Vector)(((Bits)(whole + ROUNDER) + EXPONENT_BIAS) << FRACTION_BITS);
}

// Splits x into n log(2) + r with |r| <= log(2) / 2, and gives exp(r) - 1 by its Taylor series.
INLINED Vector reduced_expm1(Vector x, Vector *n) {
  static const double inverse_factorials[] = {
      1.0 / 2,     1.0 / 6,      1.0 / 24,      1.0 / 120,      1.0 / 720,       1.0 / 5040,
      1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
  *n = fused(x, splat((Real)1.4426950408889634), splat(ROUNDER)) - ROUNDER;
  Vector r = fused(*n, splat(-LOG2_LOW), fused(*n, splat(-LOG2_HIGH), x)), series = splat(0);
  // Two terms at a time: the pairs do not wait for each other, which halves the latency.
  enum { LAST_PAIR = BY_DTYPE(4, 10) };
  UNROLLED for (int i = LAST_PAIR; i >= 0; i -= 2) {
    Vector pair =
        fused(splat((Real)inverse_factorials[i + 1]), r, splat((Real)inverse_factorials[i]));
    series = i == LAST_PAIR ? pair : fused(series, r * r, pair);
  }
  return fused(series, r * r, r);
}

// 2^n is applied in halves, so that results overflow and underflow where they should.
INLINED Vector vector_exp(Vector x) {
  Vector n,
      small = reduced_expm1(at_least(at_most(x, BY_DTYPE(89, 710)), BY_DTYPE(-104, -746)), &n);
  Vector half = fused(n, splat((Real)0.5), splat(ROUNDER)) - ROUNDER;
  return (small + 1) * power_of_two(half) * power_of_two(n - half);
}

// For |x| <= 40, past which 1 and exp(x) are too far apart to add.
INLINED Vector moderate_expm1(Vector x) {
  Vector n, small = reduced_expm1(x, &n);
  Vector scale = power_of_two(n);
  return fused(scale, small, scale - 1);
}

INLINED Vector vector_expm1(Vector x) {
  return WHERE(magnitude(x) > 40, vector_exp(x) - 1, moderate_expm1(x));
}

// x times a ratio of polynomials in x^2, which has passed 1 at `limit`; kept between -1 and 1.
INLINED Vector saturating_ratio(Vector x, Real limit, const double *above, const double *below,
                                int count) {
  x = at_least(at_most(x, limit), -limit);
  Vector ratio = x * polynomial(x * x, above, count) / polynomial(x * x, below, count);
  return at_least(at_most(ratio, 1), -1);
}

// In f32, fitted for the least relative error up to 9.
INLINED Vector vector_tanh(Vector x) {
  if (REAL_BITS == 64) {
    Vector e = moderate_expm1(at_most(magnitude(x + x), 40));
    return with_sign_of(e / (e + 2), x);
  }
  static const double above[] = {1.341982831e-08, 2.066126706e-05, 3.498996344e-03, 1.338398049e-01,
                                 1};
  static const double below[] = {7.804731956e-07, 3.291038814e-04, 2.589020739e-02, 4.671730198e-01,
                                 1};
  return saturating_ratio(x, 10, above, below, LENGTH_OF(above));
}

INLINED Vector relu_backward(Vector g, Vector y) { return WHERE(y <= 0, splat(0), g); }
INLINED Vector tanh_backward(Vector g, Vector y) { return g * fused(-y, y, splat(1)); }

// At the upper limit 2^n is infinite, and the result 0.
INLINED Vector vector_sigmoid(Vector x) {
  Vector n, small = reduced_expm1(at_least(at_most(-x, BY_DTYPE(89, 710)), -40), &n);
  return 1 / fused(power_of_two(n), small + 1, splat(1));
}

// With x = m 2^e and m within a factor sqrt(2) of 1, log(m) = 2 atanh((m - 1) / (m + 1)).
INLINED Vector vector_log(Vector x) {
  Bits is_subnormal = (Bits)(x < BY_DTYPE(FLT_MIN, DBL_MIN));
  Bits bits = (Bits)blend(is_subnormal, x * ALL_WHOLE, x);
  Bits biased = (bits + ((Bits)splat(1) - (Bits)splat((Real)0.7071067811865476))) >> FRACTION_BITS;
  Vector m = (Vector)(bits - ((biased - EXPONENT_BIAS) << FRACTION_BITS));
  Vector e = (Vector)(biased | (Bits)splat(ALL_WHOLE)) - (ALL_WHOLE + EXPONENT_BIAS);
  e = blend(is_subnormal, e - (Real)FRACTION_BITS, e);

  Vector s = (m - 1) / (m + 1), series = splat(0);
  UNROLLED for (int odd = BY_DTYPE(9, 21); odd > 1; odd -= 2) {
    series = fused(series, s * s, splat((Real)(2.0 / odd)));
  }
  Vector small = fused(series * s, s * s, fused(e, splat(LOG2_LOW), s + s));
  Vector ordinary = fused(e, splat(LOG2_HIGH), small);
  Vector special = WHERE(x == 0, splat(-(Real)INFINITY), WHERE(x < 0, splat((Real)NAN), x));
  return WHERE((x > 0) & (x < (Real)INFINITY), ordinary, special);
}

// The second term puts back what rounding 1 + x lost.
INLINED Vector vector_log1p(Vector x) {
  Vector sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return vector_log(sum) + WHERE((sum > 0) & (sum < (Real)INFINITY), lost, splat(0));
}

INLINED Vector vector_softplus(Vector x) {
  return at_least(x, 0) + vector_log1p(vector_exp(-magnitude(x)));
}

// The C library's functions, lane by lane, for ops that are rare in training.
INLINED Vector each_lane(Real (*function)(Real), Vector x) {
  for (int i = 0; i < LANES; i++) x[i] = function(x[i]);
  return x;
}

INLINED Vector each_pair(Real (*function)(Real, Real), Vector x, Vector y) {
  for (int i = 0; i < LANES; i++) x[i] = function(x[i], y[i]);
  return x;
}

INLINED bool is_any_lane(Bits mask) {
  uint64_t words[VECTOR_BYTES / sizeof(uint64_t)], any = 0;
  memcpy(words, &mask, sizeof words);
  UNROLLED for (int i = 0; i < LENGTH_OF(words); i++) any |= words[i];
  return any != 0;
}

// As fmod(). With a product that is not rounded, the rest of a moderate quotient is exact.
INLINED Vector vector_remainder(Vector a, Vector b) {
  if (!FUSES) return each_pair(BY_DTYPE(fmodf, fmod), a, b);
  Vector size = magnitude(b), quotient = vector_floor(magnitude(a) / size);
  Bits is_moderate = (Bits)((quotient < ALL_WHOLE) & (size < (Real)INFINITY) & (size > 0x1p-60F));
  if (is_any_lane(~is_moderate)) return each_pair(BY_DTYPE(fmodf, fmod), a, b);
  Vector rest = WHERE(quotient == 0, magnitude(a), fused(-quotient, size, magnitude(a)));
  return with_sign_of(WHERE(rest < 0, rest + size, rest), a); // if the quotient was rounded up
}

// In f32, fitted up to 4. The relative error is under 4e-7.
INLINED Vector vector_erf(Vector x) {
  if (REAL_BITS == 64) return each_lane(BY_DTYPE(erff, erf), x);
  static const double above[] = {2.025909937e-06, 2.846880124e-04, 3.808165761e-03,
                                 5.287545954e-02, 1.915503841e-01, 1.128379144};
  static const double below[] = {3.783183565e-05, 1.170727138e-03, 1.505509785e-02,
                                 1.145596571e-01, 5.030897836e-01, 1};
  return saturating_ratio(x, (Real)4.4, above, below, LENGTH_OF(above));
}

// sin(x + quarters * pi / 2). In f32, pi / 2 is subtracted in parts, which is exact up to LIMIT.
INLINED Vector vector_sine(Vector x, Word quarters) {
  enum { LIMIT = 8192 };
  Real (*exact)(Real) = quarters ? BY_DTYPE(cosf, cos) : BY_DTYPE(sinf, sin);
  if (REAL_BITS == 64) return each_lane(exact, x);
  static const double parts[] = {1.5703125, 4.825592041015625e-4, 1.2665987014770508e-6,
                                 9.920935796805404e-10};
  static const double sine[] = {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1};
  static const double cosine[] = {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1};
  Vector shifted = fused(x, splat((Real)0.6366197723675814), splat(ROUNDER)), r = x;
  UNROLLED for (int i = 0; i < LENGTH_OF(parts); i++) {
    r = fused(shifted - ROUNDER, splat((Real)-parts[i]), r);
  }
  Bits quadrant = (Bits)shifted + quarters;
  Vector size = WHERE((quadrant & 1) == 0, r * polynomial(r * r, sine, LENGTH_OF(sine)),
                      polynomial(r * r, cosine, LENGTH_OF(cosine)));
  Vector y = (Vector)((Bits)size ^ (quadrant >> 1 << (REAL_BITS - 1)));
  Bits is_far = (Bits)(magnitude(x) > LIMIT);
  return is_any_lane(is_far) ? blend(is_far, each_lane(exact, x), y) : y;
}
