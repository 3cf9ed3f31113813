// Losses.
#include "ir/build.h"
#include "ir/rules.h"

EXPANSION(expand_mse_loss) {
  Node *error = subtract(x[0], unary(OP_DETACH, x[1]));
  double terms = (double)shape_span(&x[0]->shape, 0, MAX_AXES);
  Node *loss = divide(build(OP_SQUARE_SUM, &error, 1, NO_ATTRIBUTES), number(error, terms));
  return ternary(OP_WITH_DERIVATIVE, loss, x[0], scale(error, 2 / terms));
}

// -sum(target * log_p) / batch, with `slope` / batch as its derivative. A class that the target
// rules out costs nothing, even at a log-probability of -Inf.
static Node *mean_surprise(Node *prediction, Node *target, Node *log_p, Node *slope) {
  double batch = (double)shape_span(&prediction->shape, 1, MAX_AXES);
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
