// Functions for which GLSL's built-ins promise too little: the last digit of a quotient or a root,
// log near 1, sin and cos, tanh of large numbers, pow of negative ones, and all of them at NaN and
// infinity.

float magnitude(float x) { return uintBitsToFloat(magnitude_bits(x)); }
float negated(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000u); }

// Whether x is below 2^23, from where every number is whole.
bool has_fraction(float x) { return magnitude_bits(x) < 150u << 23; }

// A normal number is this times 2^(exponent - 150).
uint significand_of(float x) { return floatBitsToUint(x) & 0x7fffffu | 0x800000u; }
int exponent_of(float x) { return int(magnitude_bits(x) >> 23); }

float with_sign_of(float size, float x) {
  return uintBitsToFloat(magnitude_bits(size) | (floatBitsToUint(x) & 0x80000000u));
}

// Without `precise`, a driver may reorder a captured chain, and turn x - x or x + -x into 0 and
// x / x into 1, where NaN is due.
float exact_sum(float a, float b) { precise float result = a + b; return result; }
float exact_product(float a, float b) { precise float result = a * b; return result; }
float fused(float a, float b, float c) { precise float result = fma(a, b, c); return result; }

// target - a b, where the two nearly cancel. Vulkan lets fma() round its product, so the factors
// are cut into halves of 12 bits, whose products need no rounding.
float shortfall(const float target, const float a, const float b) {
  vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xfffff000u);
  precise vec2 low = vec2(a, b) - high;
  float rest = fused(-high.x, low.y, fused(-high.x, high.y, target));
  return fused(-low.x, low.y, fused(-low.x, high.y, rest));
}

// Adds a correction that is below 2^-21 of the value. A larger one comes from an infinity or an
// underflow on the way, and is left out.
float corrected(const float rough, const float correction) {
  bool is_small = magnitude_bits(correction) + (21u << 23) < magnitude_bits(rough);
  return mix(rough, exact_sum(rough, correction), is_small);
}

// A card divides by multiplying with 1 / b. That is rounded, so 41 / 41 would fall short of 1, and
// floor() would make it 0. And above 2^126 it is subnormal and counts as 0.
float quotient(const float a, const float b) {
  float scale = magnitude_bits(b) > 253u << 23 ? 0.25 : 1;
  precise float top = a * scale, bottom = b * scale, inverse = 1 / bottom, rough = top * inverse;
  return corrected(rough, shortfall(top, rough, bottom) * inverse);
}

float exact_sqrt(const float x) {
  float rough = sqrt(x);
  float root = corrected(rough, shortfall(x, rough, rough) * (0.5 * inversesqrt(x)));
  return mix(mix(root, x, x == 0 || !is_finite(x)), NAN, is_nan(x) || x < 0);
}

float exact_exp(const float x) {
  return mix(mix(mix(exp(x), 0.0, x < -104), INFINITY, x > 88.72284), x, is_nan(x));
}

const float EXPM1_SERIES_REACH = 0.35;

float expm1_series(const float x) {
  float series = 1 + x * (1.0 / 8);
  series = 1 + (1 + (1 + series * x * (1.0 / 7)) * x * (1.0 / 6)) * x * (1.0 / 5);
  return x * (1 + (1 + (1 + series * x * (1.0 / 4)) * x * (1.0 / 3)) * x * (1.0 / 2));
}

float exact_expm1(float x) {
  return is_greater(EXPM1_SERIES_REACH, magnitude(x)) ? expm1_series(x) : exact_exp(x) - 1;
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
  return is_greater(0.29, magnitude(x)) ? 2 * odd_series(x / (2 + x), 1) : exact_log(1 + x);
}

// Without branches, since a product's tile has many in a row, which can then overlap. Below 0.6 it
// is the polynomial with the least relative error, 8e-8. That also passes NaN on.
float exact_tanh(const float x) {
  const uint REACH = floatBitsToUint(0.6);
  uint size = magnitude_bits(x);
  float u = x * x;
  float near = x + x * u * (-0.333326216 + u * (0.133135208 + u * (-0.0522311122 + u * 0.0156404901)));
  float far = 1 - 2 / (exp2(2.885390082 * uintBitsToFloat(min(size, floatBitsToUint(10.0)))) + 1);
  return with_sign_of(mix(far, near, size - REACH > 0x7f800000u - REACH), x);
}

float sigmoid(float x) {
  if (is_nan(x)) return x;
  float small = exact_exp(with_sign_of(x, -1));
  return (x < 0 ? small : 1) / (1 + small);
}

float relu(float x) { return is_greater(0, x) ? 0 : x; }

float softplus(float x) {
  return is_nan(x) ? x : relu(x) + exact_log1p(exact_exp(with_sign_of(x, -1)));
}

float exact_atan(float x) {
  if (!is_finite(x)) return is_nan(x) ? x : with_sign_of(1.57079632679, x);
  float t = abs(x) > 1 ? 1 / abs(x) : abs(x);
  float angle = t > 0.41421356 ? 0.78539816340 + odd_series((t - 1) / (t + 1), -1)
                               : odd_series(t, -1);
  return with_sign_of(abs(x) > 1 ? 1.57079632679 - angle : angle, x);
}

// The Taylor series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun.
float error_function(float x) {
  if (!is_finite(x)) return is_nan(x) ? x : with_sign_of(1, x);
  float u = x * x, t = 1 / (1 + 0.3275911 * abs(x));
  float series = 1 - u * (1.0 / 3 - u * (0.1 - u * (1.0 / 42 - u * (1.0 / 216 - u / 1320))));
  float tail = 1.421413741 - t * (1.453152027 - t * 1.061405429);
  tail = 0.254829592 - t * (0.284496736 - t * tail);
  return abs(x) < 0.5 ? 1.128379167 * x * series : with_sign_of(1 - t * tail * exact_exp(-u), x);
}

// Writes |x| >= 1 / 2 as a number of quarter turns, modulo 4, and an angle within pi / 4, as Payne
// and Hanek do: in fixed point, with only the 96 bits of 2 / pi that matter at this exponent.
float reduced_angle(float x, out uint quarters) {
  const uint BITS[] = {0u,          0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
                       0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu};
  int start = exponent_of(x) - 120, word = start / 32, shift = start % 32;
  uvec4 words = uvec4(BITS[word], BITS[word + 1], BITS[word + 2], BITS[word + 3]);
  uvec3 high, low;
  umulExtended(words.xyz << shift | words.yzw >> 1 >> (31 - shift), uvec3(significand_of(x)), high,
               low);
  uint carry, middle = uaddCarry(low.y, high.z, carry), top = low.x + high.y + carry;
  quarters = (top + (1u << 29)) >> 30;
  precise float rest = float(int(top - (quarters << 30))) + float(middle) * (1.0 / 4294967296.0);
  return rest * (1.57079632679 / 1073741824.0);
}

// sin(x + quarters * pi / 2).
float shifted_sin(float x, uint quarters) {
  if (!is_finite(x)) return NAN;
  uint turned = 0;
  float r = abs(x) < 0.75 ? abs(x) : reduced_angle(x, turned);
  bool is_negative = floatBitsToInt(x) < 0;
  uint quadrant = quarters + (is_negative ? -turned : turned);
  if (is_negative) r = negated(r);
  uint odd = 1 - (quadrant & 1); // the series of the sine has the odd powers
  float series = 1;
  [[unroll]] for (uint power = 10; power > 0; power -= 2) {
    series = 1 - series * r * r / ((power + odd) * (power + odd - 1));
  }
  return ((quadrant & 2) == 0 ? 1 : -1) * (odd == 1 ? r * series : series);
}

// By long division of the significands, eight bits at a time.
float exact_remainder(float a, float b) {
  if (!is_finite(a) || is_nan(b) || exponent_of(b) == 0) return NAN;
  if (magnitude_bits(a) < magnitude_bits(b)) return a;
  uint divisor = significand_of(b), rest = significand_of(a) % divisor;
  for (int left = exponent_of(a) - exponent_of(b); left > 0; left -= 8) {
    rest = (rest << min(left, 8)) % divisor;
  }
  precise float size = float(rest) * (1.0 / 8388608.0) * intBitsToFloat(exponent_of(b) << 23);
  return with_sign_of(size, a);
}

// For a whole p below 32 in size. By squaring, so that small powers are exact.
float whole_power(float x, float p) {
  float product = 1;
  [[unroll]] for (int bit = 4; bit >= 0; bit--) {
    product *= product * (((int(abs(p)) >> bit) & 1) == 1 ? x : 1);
  }
  return p < 0 ? quotient(1, product) : product;
}

// For an x of 0 or more. It is exact if x and the result are both powers of two.
float any_power(float x, float p) {
  bool is_power_of_two = significand_of(x) == 0x800000u && is_finite(x) && exponent_of(x) > 0;
  float doublings = p * (exponent_of(x) - 127);
  if (is_power_of_two && is_greater(127, abs(doublings - 0.5)) && doublings == floor(doublings)) {
    return intBitsToFloat((int(doublings) + 127) << 23);
  }
  return x == 1 ? 1 : exact_exp(p * exact_log(x));
}

float exact_power(float x, float p) {
  if (is_equal(p, 0) || is_equal(x, 1)) return 1;
  if (is_nan(x) || is_nan(p)) return NAN;
  bool is_whole = !has_fraction(p) || p == floor(p);
  if (is_whole && magnitude(p) < 32) return whole_power(x, p);
  if (x < 0 && !is_whole && is_finite(x)) return NAN;
  bool is_half = magnitude(p) < 16 && fract(magnitude(p)) == 0.5;
  if (is_half) return whole_power(exact_sqrt(magnitude(x)), 2 * p);
  float size = any_power(magnitude(x), p);
  bool is_odd = is_whole && exponent_of(p) <= 150 && (int(p) & 1) == 1;
  return is_odd ? with_sign_of(size, x) : size;
}
