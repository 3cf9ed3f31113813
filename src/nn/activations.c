// Activations and reductions, each written once in other ops.
#include <math.h>

#include "ir/build.h"
#include "ir/rules.h"

EXPANSION(expand_silu) { return multiply(x[0], unary(OP_SIGMOID, x[0])); }

// The tanh form, with (1 + tanh(u)) / 2 written as sigmoid(2 u).
EXPANSION(expand_gelu) {
  const double slope = 2 * 0.7978845608028654; // 2 sqrt(2 / pi)
  Node *factor = multiply_add(square(x[0]), number(x[0], slope * 0.044715), number(x[0], slope));
  return multiply(x[0], unary(OP_SIGMOID, multiply(x[0], factor)));
}

// Where x is neither positive nor negative it is its own sign: 0 or NaN.
EXPANSION(expand_sign) {
  Node *zero = number(x[0], 0);
  Node *not_positive = choose(greater(zero, x[0]), number(zero, -1), unary(OP_DETACH, x[0]));
  return choose(greater(x[0], zero), number(zero, 1), not_positive);
}

// x gets the gradient only strictly between the limits.
EXPANSION(expand_clamp) {
  Node *inside = multiply(greater(x[0], x[1]), greater(x[2], x[0]));
  Node *limited = binary(OP_MINIMUM, x[2], binary(OP_MAXIMUM, x[1], unary(OP_DETACH, x[0])));
  return choose(inside, x[0], limited);
}

EXPANSION(expand_mean) {
  int first = (int)attributes->axis, end = first + (int)attributes->axis_count;
  double terms = (double)shape_span(&x[0]->shape, first, end);
  return divide(build(OP_SUM, x, 1, *attributes), number(x[0], terms));
}

EXPANSION(expand_max) { return gather(x[0], unary(OP_ARGMAX, x[0]), 0); }

EXPANSION(expand_softmax) { return unary(OP_EXP, unary(OP_LOG_SOFTMAX, x[0])); }

EXPANSION(expand_is_finite) { return greater(number(x[0], INFINITY), unary(OP_ABS, x[0])); }

EXPANSION(expand_log_sum_exp) {
  Node *largest = unary(OP_DETACH, unary(OP_MAX, x[0]));
  Node *offset = only_if(unary(OP_IS_FINITE, largest), largest);
  return add(unary(OP_LOG, sum_columns(unary(OP_EXP, subtract(x[0], offset)))), offset);
}
