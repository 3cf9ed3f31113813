// Functions for which GLSL's built-ins promise too little: log near 1, sin and cos, tanh of large
// numbers, pow of negative ones, and all of them at NaN and infinity.

float with_sign_of(float size, float x) {
  return uintBitsToFloat(magnitude_bits(size) | (floatBitsToUint(x) & 0x80000000u));
}

float exact_sqrt(float x) {
  return is_nan(x) || x < 0 ? NAN : x == 0 || !is_finite(x) ? x : sqrt(x);
}

float exact_exp(float x) {
  return is_nan(x) ? x : x > 88.72284 ? INFINITY : x < -104 ? 0 : exp(x);
}

float exact_expm1(float x) {
  if (!is_greater(0.35, abs(x))) return exact_exp(x) - 1;
  float series = 1;
  [[unroll]] for (int n = 8; n > 1; n--) series = 1 + series * x * (1.0 / n);
  return x * series;
}

// x + c x^3 / 3 + c^2 x^5 / 5 + ..., which is atanh(x) for c = 1 and atan(x) for c = -1.
float odd_series(float x, float c) {
  float series = 0;
  [[unroll]] for (int odd = 15; odd > 1; odd -= 2) series = (series + 1.0 / odd) * (c * x * x);
  return x + x * series;
}

// With x = m 2^e and m within a factor sqrt(2) of 1, log(m) = 2 atanh((m - 1) / (m + 1)).
float exact_log(float x) {
  if (is_nan(x) || x < 0) return NAN;
  if (magnitude_bits(x) < 0x00800000u) return MINUS_INFINITY; // subnormal numbers count as 0
  if (!is_finite(x)) return x;
  int e = (floatBitsToInt(x) - floatBitsToInt(0.70710678)) >> 23;
  float m = intBitsToFloat(floatBitsToInt(x) - (e << 23));
  return e * 0.69314718056 + 2 * odd_series((m - 1) / (m + 1), 1);
}

float exact_log1p(float x) {
  return is_greater(0.29, abs(x)) ? 2 * odd_series(x / (2 + x), 1) : exact_log(1 + x);
}

float exact_tanh(float x) {
  if (is_nan(x)) return x;
  float e = exact_expm1(min(2 * abs(x), 20));
  return with_sign_of(abs(x) > 9 ? 1 : e / (e + 2), x);
}

float sigmoid(float x) {
  if (is_nan(x)) return x;
  float small = exact_exp(-abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

float relu(float x) { return is_greater(0, x) ? 0 : x; }

float exact_atan(float x) {
  if (is_nan(x)) return x;
  float t = !is_finite(x) ? 0 : abs(x) > 1 ? 1 / abs(x) : abs(x);
  float angle = t > 0.41421356 ? 0.78539816340 + odd_series((t - 1) / (t + 1), -1)
                               : odd_series(t, -1);
  return with_sign_of(abs(x) > 1 ? 1.57079632679 - angle : angle, x);
}

// The Taylor series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun.
float error_function(float x) {
  if (!is_finite(x)) return is_nan(x) ? x : sign(x);
  float u = x * x, t = 1 / (1 + 0.3275911 * abs(x));
  float series = 1 - u * (1.0 / 3 - u * (0.1 - u * (1.0 / 42 - u * (1.0 / 216 - u / 1320))));
  float tail = 1.421413741 - t * (1.453152027 - t * 1.061405429);
  tail = 0.254829592 - t * (0.284496736 - t * tail);
  return abs(x) < 0.5 ? 1.128379167 * x * series : with_sign_of(1 - t * tail * exact_exp(-u), x);
}

// sin(x + quarters * pi / 2). pi / 2 is subtracted in parts, which is exact up to |x| of about 1e5.
float shifted_sin(float x, int quarters) {
  if (!is_finite(x)) return NAN;
  float n = roundEven(x * 0.63661977237);
  precise float r = x - n * 1.5703125;
  r -= n * 4.825592041015625e-4;
  r -= n * 1.2665987014770508e-6;
  r -= n * 9.920935796805404e-10;
  r = clamp(r, -1, 1);
  int quadrant = int(mod(n, 4)) + quarters;
  int odd = 1 - (quadrant & 1); // the series of the sine has the odd powers
  float series = 1;
  [[unroll]] for (int power = 10; power > 0; power -= 2) {
    series = 1 - series * r * r / ((power + odd) * (power + odd - 1));
  }
  return ((quadrant & 2) == 0 ? 1 : -1) * (odd == 1 ? r * series : series);
}

float exact_power(float x, float p) {
  if (is_equal(p, 0) || is_equal(x, 1)) return 1;
  if (is_nan(x) || is_nan(p)) return NAN;
  bool is_whole = p == floor(p);
  if (is_whole && abs(p) < 32) { // by squaring, so that small powers are exact
    float product = 1;
    [[unroll]] for (int bit = 4; bit >= 0; bit--) {
      product *= product * (((int(abs(p)) >> bit) & 1) == 1 ? x : 1);
    }
    return p < 0 ? 1 / product : product;
  }
  if (x < 0 && !is_whole && is_finite(x)) return NAN;
  float size = abs(x) == 1 ? 1 : exact_exp(p * exact_log(abs(x)));
  return is_whole && is_finite(p) && mod(p, 2) == 1 ? with_sign_of(size, x) : size;
}
