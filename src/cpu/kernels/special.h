// Special functions. The gamma family climbs by its recurrence to where Stirling's series holds.
#pragma once

#include "cpu/kernels/math.h"

INLINED bool is_any(Bits mask) {
  Word any = 0;
  UNROLLED for (int i = 0; i < LANES; i++) any |= mask[i];
  return any != 0;
}

// The Bernoulli numbers B2, B4, ...
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// How far they climb, and how many terms they then need.
enum { CLIMB = BY_DTYPE(4, 8), TERMS = BY_DTYPE(4, 8) };

// Not lgamma(), which writes to a global.
KERNEL Vector positive_log_gamma(Vector x) {
  Bits is_small = (Bits)(x < (Real)CLIMB);
  Vector product = x, series = splat(0), z = blend(is_small, x + (Real)CLIMB, x), r = 1 / z;
  UNROLLED for (int i = 1; i < CLIMB; i++) product *= x + (Real)i;
  UNROLLED for (int k = TERMS; k > 0; k--) {
    series = fused(series, r * r, splat((Real)(bernoulli[k - 1] / (2 * k * (2 * k - 1)))));
  }
  Vector y =
      fused(z - (Real)0.5, vector_log(z) - 1, fused(series, r, splat((Real)0.4189385332046728)));
  if (is_any(is_small)) y -= vector_log(blend(is_small, product, splat(1)));
  return WHERE((x == 1) | (x == 2), splat(0), y);
}

KERNEL Vector vector_log_gamma(Vector x) {
  const Real pi = (Real)3.141592653589793;
  if (!is_any((Bits)(x < 0))) return positive_log_gamma(magnitude(x));
  Vector y = positive_log_gamma(WHERE(x < 0, 1 - x, magnitude(x)));
  Vector reflected = vector_log(pi / magnitude(vector_sine(pi * (x - vector_round(x)), 0))) - y;
  return WHERE(x < 0, WHERE(x == vector_round(x), splat((Real)INFINITY), reflected), y);
}

// For an `x` that is no pole, and not far below 0.
KERNEL double climbed_polygamma(double x, int n) {
  double sum = 0, factorial = 1;
  for (int i = 2; i <= n; i++) factorial *= i;
  while (x < 10 + n) {
    double power = x;
    for (int i = 0; i < n; i++) power *= x;
    sum += 1 / power;
    x += 1;
  }
  double r = 1 / x, power = 1;
  for (int i = 0; i < n; i++) power *= r;
  double term = power * r * r * (n + 1) / 2;
  sum += power * r / 2;
  for (int k = 1; k <= LENGTH_OF(bernoulli); k++) {
    sum += bernoulli[k - 1] * term;
    term *= r * r * (n + 2 * k) * (n + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2));
  }
  return n == 0 ? log(x) - sum : (n % 2 ? factorial : -factorial) * (sum + power / n);
}

// Order 0 is the digamma function. From far below 0 the climb would take too long. But the values
// at x and at 1 - x differ by a term of period 1, which is found near 0.
KERNEL Real polygamma(Real given, Real order) {
  double x = (double)given;
  if (isnan(x) || x == -(double)INFINITY || !(order >= 0 && order <= 16)) return (Real)NAN;
  int n = (int)order;
  if (x <= 0 && x == floor(x)) return (Real)(n % 2 ? INFINITY : NAN);
  if (x > -16) return (Real)climbed_polygamma(x, n);
  double near = x - round(x);
  double mirrored = climbed_polygamma(1 - x, n) - climbed_polygamma(1 - near, n);
  return (Real)(climbed_polygamma(near, n) + (n % 2 ? -mirrored : mirrored));
}

// The sum of 1 / (x + i) is the slope of their product over that product, which is one division.
KERNEL Vector vector_digamma(Vector x) {
  if (is_any(~(Bits)(x > 0))) return each_pair(polygamma, x, splat(0));
  Bits is_small = (Bits)(x < (Real)CLIMB);
  Vector product = x, slope = splat(1), series = splat(0), z = blend(is_small, x + (Real)CLIMB, x),
         r = 1 / z;
  UNROLLED for (int i = 1; i < CLIMB; i++) {
    slope = fused(slope, x + (Real)i, product);
    product *= x + (Real)i;
  }
  UNROLLED for (int k = TERMS; k > 0; k--) {
    series = fused(series, r * r, splat((Real)(bernoulli[k - 1] / (2 * k))));
  }
  return vector_log(z) - r * fused(series, r, splat((Real)0.5)) -
         blend(is_small, slope / product, splat(0));
}

// Far in the lower tail erfc() underflows, and an asymptotic series takes over.
KERNEL Real log_normal_cdf(Real given) {
  double x = (double)given, tail = erfc(fabs(x) * 0.7071067811865476) / 2, r = 1 / (x * x);
  if (!(x < -37)) return (Real)(x < 0 ? log(tail) : log1p(-tail));
  return (Real)(log1p(r * (-1 + r * (3 + r * (-15 + r * (105 - 945 * r))))) - x * x / 2 - log(-x) -
                0.9189385332046728);
}

// Adds up the masses from the low end until they pass `u`. That of 0 may underflow, so a large mean
// starts six deviations below itself, and finds the masses' scale from their sum. A huge one takes
// the normal quantile (26.2.23 of Abramowitz and Stegun), corrected for skewness.
KERNEL double binomial(double u, double mean, double trials) {
  if (!(u > 0 && u < 1 && mean >= 0 && mean < (double)INFINITY && 2 * mean <= trials)) {
    return (double)NAN;
  }
  if (mean == 0) return 0;
  double share = 1 / trials, p = mean * share, odds = mean / (1 - p);
  if (mean > 1e5) {
    double t = sqrt(-2 * log(fmin(u, 1 - u)));
    double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) /
                       (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
    return floor(mean + (u < 0.5 ? -z : z) * sqrt(mean * (1 - p)) + (z * z - 1) * (1 - 2 * p) / 6 +
                 0.5);
  }
  double reach = 6 * sqrt(mean), mass = 1;
  int k = mean > reach ? (int)(mean - reach) : 0,
      last = (int)(mean + reach + 10 < trials ? mean + reach + 10 : trials);
  if (mean < 30) {
    mass = exp(share == 0 ? -mean : trials * log1p(-p));
  } else {
    double total = 0, each = 1;
    for (int j = k; j <= last; j++) {
      total += each;
      each *= odds * (1 - j * share) / (j + 1);
    }
    u *= total;
  }
  for (; u > mass && k < last; k++) {
    u -= mass;
    mass *= odds * (1 - k * share) / (k + 1);
  }
  return k;
}

KERNEL Vector vector_binomial(Vector u, Vector mean, Vector trials) {
  for (int i = 0; i < LANES; i++) {
    u[i] = (Real)binomial((double)u[i], (double)mean[i], (double)trials[i]);
  }
  return u;
}
