// Composites: activations, layers and losses, each written once in other ops.
#include <math.h>

#include "ops/build.h"
#include "ops/rules.h"

// Defines a composite as a function of its operands `x[0]`, `x[1]`, ...
#define EXPANSION(name)                                                                            \
  Node *name(Node **x, __attribute__((unused)) int count,                                          \
             __attribute__((unused)) const Attributes *attributes)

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

// The gradient passes only strictly between the limits.
EXPANSION(expand_clamp) {
  Node *inside = multiply(greater(x[0], x[1]), greater(x[2], x[0]));
  Node *limited = binary(OP_MINIMUM, binary(OP_MAXIMUM, x[0], x[1]), x[2]);
  return choose(inside, x[0], unary(OP_DETACH, limited));
}

EXPANSION(expand_mean) {
  int first = (int)attributes->at[0], end = first + (int)attributes->at[1];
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

EXPANSION(expand_dense) {
  Node *affine = add(binary(OP_MATMUL, x[0], x[1]), x[2]);
  Op activation = (Op)attributes->at[0];
  return activation == OP_COPY ? affine : unary(activation, affine);
}

static Node *mean_of_columns(Node *x) { return build(OP_MEAN, &x, 1, (Attributes){{0, 1}}); }

EXPANSION(expand_normalize) {
  Node *deviation = attributes->at[0] ? subtract(x[0], mean_of_columns(x[0])) : x[0];
  Node *spread = unary(OP_SQRT, add(mean_of_columns(square(deviation)), x[1]));
  return multiply(deviation, divide(number(spread, 1), spread));
}

EXPANSION(expand_convolution) {
  const Window *window = &attributes->window;
  Node *y = build(OP_CONVOLVE, x, 2, *attributes);
  Shape planes = shape_matrix(area_of(window->result), window->filters);
  planes.size[2] = x[0]->shape.size[1];
  return y ? reshape(add(reshape(y, &planes), transpose(x[2])), &y->shape) : NULL;
}

EXPANSION(expand_max_pool) {
  const Window *window = &attributes->window;
  int64_t batch = x[0]->shape.size[1];
  Shape planes = shape_matrix(area_of(window->size), window->channels * batch);
  Shape result = shape_matrix(area_of(window->result) * window->channels, batch);
  return reshape(gather(reshape(x[0], &planes), build(OP_WINDOW_ARGMAX, x, 1, *attributes), 0),
                 &result);
}

EXPANSION(expand_mse_loss) {
  Node *error = subtract(x[0], unary(OP_DETACH, x[1]));
  double terms = (double)shape_span(&x[0]->shape, 0, MEMBER_AXIS);
  Node *loss = divide(build(OP_SQUARE_SUM, &error, 1, NO_ATTRIBUTES), number(error, terms));
  return ternary(OP_WITH_DERIVATIVE, loss, x[0], scale(error, 2 / terms));
}

// -sum(target * log_p) / batch, with `slope` / batch as its derivative. A class that the target
// rules out costs nothing, even at a log-probability of -Inf.
static Node *mean_surprise(Node *prediction, Node *target, Node *log_p, Node *slope) {
  double batch = (double)shape_span(&prediction->shape, 1, MEMBER_AXIS);
  Node *total = sum_all(unless(is_zero(target), multiply(target, log_p)));
  return ternary(OP_WITH_DERIVATIVE, divide(total, number(total, -batch)), prediction,
                 scale(slope, 1 / batch));
}

EXPANSION(expand_cross_entropy) {
  const double margin = 1e-7;
  Node *p = ternary(OP_CLAMP, x[0], number(x[0], margin), number(x[0], 1 - margin));
  return mean_surprise(x[0], x[1], unary(OP_LOG, p), negate(divide(x[1], p)));
}

// The target need not sum to 1: a column of zeros is padding, and a scaled one has a weight.
EXPANSION(expand_softmax_cross_entropy) {
  Node *log_p = unary(OP_LOG_SOFTMAX, x[0]);
  Node *slope = subtract(multiply(unary(OP_EXP, log_p), sum_columns(x[1])), x[1]);
  return mean_surprise(x[0], x[1], log_p, slope);
}

EXPANSION(expand_class_cross_entropy) {
  Node *log_p = unary(OP_LOG_SOFTMAX, x[0]), *ones = expand(number(x[0], 1), &x[1]->shape);
  Node *target = scatter_add(ones, x[1], 0, x[0]->shape.size[0]);
  return mean_surprise(x[0], target, log_p, subtract(unary(OP_EXP, log_p), target));
}

// With c the error clamped to delta, both branches are c (error - c / 2), and the slope is c.
EXPANSION(expand_huber) {
  Node *error = subtract(x[0], x[1]), *clamped = ternary(OP_CLAMP, error, negate(x[2]), x[2]);
  Node *loss = multiply(clamped, multiply_add(clamped, number(error, -0.5), error));
  return ternary(OP_WITH_DERIVATIVE, loss, error, clamped);
}

// At a beta of 0 it is the absolute error.
EXPANSION(expand_smooth_l1) {
  Node *is_sharp = is_zero(x[2]), *beta = choose(is_sharp, number(x[2], 1), x[2]);
  return choose(is_sharp, unary(OP_ABS, subtract(x[0], x[1])),
                divide(ternary(OP_HUBER, x[0], x[1], beta), beta));
}

// A masked action adds nothing, though its log-probability is -Inf.
EXPANSION(expand_entropy) {
  Node *log_p = unary(OP_LOG_SOFTMAX, x[0]), *p = unary(OP_EXP, log_p);
  return negate(sum_columns(multiply(p, unless(is_zero(p), log_p))));
}

EXPANSION(expand_normal_log_density) {
  const double log_root_two_pi = 0.9189385332046728;
  Node *z = multiply(subtract(x[0], x[1]), unary(OP_EXP, negate(x[2])));
  return sum_columns(subtract(scale(square(z), -0.5), shift(x[2], log_root_two_pi)));
}

EXPANSION(expand_gumbel) {
  return negate(unary(OP_LOG, negate(unary(OP_LOG, build(OP_UNIFORM, x, 1, *attributes)))));
}

// Box and Muller's transform of the generator's first two words.
EXPANSION(expand_normal) {
  Attributes second_word = *attributes;
  second_word.at[2] = 1;
  Node *first = build(OP_UNIFORM, x, 1, *attributes),
       *second = build(OP_UNIFORM, x, 1, second_word);
  return multiply(unary(OP_SQRT, scale(unary(OP_LOG, first), -2)),
                  unary(OP_COS, scale(second, 6.283185307179586)));
}

EXPANSION(expand_norm) { return unary(OP_SQRT, build(OP_SQUARE_SUM, x, count, NO_ATTRIBUTES)); }

EXPANSION(expand_clip_factor) {
  return binary(OP_MINIMUM, number(x[0], 1), divide(x[1], shift(x[0], 1e-6)));
}

EXPANSION(expand_assign) { return x[0] = x[1]; }

EXPANSION(expand_set_slices) { return x[2] = build(OP_SCATTER_INTO, x, 3, *attributes); }

EXPANSION(expand_count_finite) {
  Node *is_finite = unary(OP_IS_FINITE, build(OP_SUM, &x[1], 1, OVER_MEMBERS)),
       *next = shift(x[0], 1);
  return x[0] = choose(greater(number(next, 0), x[0]), x[0], choose(is_finite, next, negate(next)));
}

EXPANSION(expand_refresh_master) {
  Node *rounded = cast(cast(x[0], (DType)attributes->at[0]), x[0]->dtype);
  return x[0] = choose(binary(OP_EQUAL, rounded, x[1]), x[0], x[1]);
}
