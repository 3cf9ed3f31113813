// The special functions, by the methods of cpu/kernels/special.h.
const float PI = 3.14159265, LOG_ROOT_TWO_PI = 0.918938533;

bool is_pole(float x) { return !is_greater(x, 0) && (!has_fraction(x) || x == floor(x)); }

float log_gamma(float x) {
  if (is_nan(x)) return x;
  if (!is_finite(x) || is_pole(x)) return INFINITY;
  float z = x < 0 ? 1 - x : x, product = 1;
  if (x == 1 || x == 2) return 0;
  for (; z < 4; z++) product *= z;
  float r = 1 / z, series = r * (1.0 / 12 + r * r * (-1.0 / 360 + r * r * (1.0 / 1260 - r * r / 1680)));
  float y = (z - 0.5) * (exact_log(z) - 1) + (LOG_ROOT_TWO_PI - 0.5) + series - exact_log(product);
  return x > 0 ? y : exact_log(PI / abs(shifted_sin(PI * (x - round(x)), 0))) - y;
}

float climbed_polygamma(float x, int n) {
  float sum = 0, factorial = 1;
  for (int i = 2; i <= n; i++) factorial *= float(i);
  for (; x < float(8 + n); x++) {
    float term = 1 / x;
    for (int i = 0; i < n; i++) term /= x;
    sum += term;
  }
  float r = 1 / x, power = 1, m = float(n);
  for (int i = 0; i < n; i++) power *= r;
  float later = (m + 2) * (m + 3) * r * r * (-1.0 / 720 + (m + 4) * (m + 5) * r * r / 30240);
  sum += power * r * (0.5 + (m + 1) * r * (1.0 / 12 + later));
  return n == 0 ? exact_log(x) - sum : (n % 2 == 1 ? factorial : -factorial) * (sum + power / m);
}

// Order 0 is the digamma function.
float polygamma(float x, float order) {
  if (is_nan(x) || is_equal(x, -INFINITY)) return NAN;
  if (!is_finite(order) || order < 0 || order > 16) return NAN;
  int n = int(order);
  if (is_pole(x)) return n % 2 == 1 ? INFINITY : NAN;
  if (!is_finite(x)) return n == 0 ? x : 0;
  if (x > -16) return climbed_polygamma(x, n);
  float near = x - round(x);
  float mirrored = climbed_polygamma(1 - x, n) - climbed_polygamma(1 - near, n);
  return climbed_polygamma(near, n) + (n % 2 == 1 ? -mirrored : mirrored);
}

// From a Chebyshev fit of erfc with a relative error of 1.2e-7, in Press and others, "Numerical
// Recipes".
float log_normal_cdf(float x) {
  if (!is_finite(x)) return is_greater(x, 0) ? 0 : x;
  const float fit[] = float[](0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807,
                              -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223);
  float t = 1 / (1 + abs(x) * 0.353553391), sum = 0;
  [[unroll]] for (int i = 0; i < 10; i++) sum = sum * t + fit[i];
  float tail = exact_log(t / 2) + sum - x * x / 2;
  return x < 0 ? tail : exact_log1p(-exact_exp(tail));
}

float binomial(float u, float mean, float trials) {
  bool is_poisson = is_equal(trials, INFINITY);
  if (!is_finite(u) || !is_finite(mean) || !(is_poisson || is_finite(trials))) return NAN;
  if (u <= 0 || u >= 1 || mean < 0 || (!is_poisson && 2 * mean > trials)) return NAN;
  if (mean == 0) return 0;
  float share = is_poisson ? 0 : 1 / trials, p = mean * share, odds = mean / (1 - p);
  if (mean > 1e5) {
    float t = sqrt(-2 * exact_log(min(u, 1 - u)));
    float z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
    return floor(mean + (u < 0.5 ? -z : z) * sqrt(mean * (1 - p)) + (z * z - 1) * (1 - 2 * p) / 6 + 0.5);
  }
  float k = max(0, floor(mean - 6 * sqrt(mean))), last = floor(mean + 6 * sqrt(mean) + 10), mass = 1;
  if (!is_poisson) last = min(last, trials);
  if (mean < 30) {
    mass = exact_exp(is_poisson ? -mean : trials * exact_log1p(-p));
  } else {
    float total = 0;
    for (float j = k, each = 1; j <= last; j++) {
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
