// Gradient rules. They are written in ops, so gradients run on every back end, fuse like any other
// op and have gradients of their own. Where the result can stand in for an operand a rule uses the
// result, which lets a composite's gradient skip recomputing its inside.
#include "ir/build.h"
#include "ir/rules.h"

// Defines a rule, in which `y` is the result, `a` and `b` are its first operands, `g` is the
// gradient of the result and `operand` says whose gradient is wanted.
#define RULE(name, expression)                                                                     \
  Node *name(Node *y, Node *g, int operand) {                                                      \
    Node *a = y->operands[0];                                                                      \
    Node *b = y->operands[y->operand_count > 1];                                                   \
    (void)a, (void)b, (void)g, (void)operand;                                                      \
    return expression;                                                                             \
  }

// The gradient of a maximum, or with `a` and `b` exchanged of a minimum. On a tie all of it goes to
// the first operand. Beside NaN neither has lost.
static Node *unless_beaten(Node *a, Node *b, Node *g, int operand) {
  return unless(operand == 0 ? greater(b, a) : binary(OP_GREATER_EQUAL, a, b), g);
}

static Node *windowed(const Node *like, Op op, Node *a, Node *b) {
  return build(op, (Node *[]){a, b}, 2, like->attributes);
}

// clang-format off
RULE(gradient_zero,        expand(number(y, 0), &y->shape))
RULE(gradient_unchanged,   g)
RULE(gradient_as_declared, multiply(g, y->operands[2]))
RULE(gradient_of_gate,     only_if(b, g))
RULE(gradient_of_negate,   negate(g))
RULE(gradient_of_abs,      multiply(g, unary(OP_SIGN, a)))
RULE(gradient_of_sqrt,     divide(scale(g, 0.5), y))
RULE(gradient_of_exp,      multiply(g, y))
RULE(gradient_of_expm1,    multiply(g, unary(OP_EXP, a)))
RULE(gradient_of_log,      divide(g, a))
RULE(gradient_of_log1p,    divide(g, shift(a, 1)))
RULE(gradient_of_sin,      multiply(g, unary(OP_COS, a)))
RULE(gradient_of_cos,      negate(multiply(g, unary(OP_SIN, a))))
RULE(gradient_of_atan,     divide(g, shift(square(a), 1)))
RULE(gradient_of_erf,      multiply(scale(g, 1.1283791670955126), unary(OP_EXP, negate(square(a)))))
RULE(gradient_of_relu,     binary(OP_RELU_BACKWARD, g, y))
RULE(gradient_of_tanh,     binary(OP_TANH_BACKWARD, g, y))
RULE(gradient_of_sigmoid,  binary(OP_SIGMOID_BACKWARD, g, y))
RULE(gradient_of_softplus, multiply(g, unary(OP_SIGMOID, a)))
RULE(gradient_of_subtract, operand == 0 ? g : negate(g))
RULE(gradient_of_multiply, multiply(g, operand == 0 ? b : a))
RULE(gradient_of_divide,   operand == 0 ? divide(g, b) : negate(multiply(divide(g, b), y)))
RULE(gradient_of_minimum,  unless_beaten(b, a, g, operand))
RULE(gradient_of_maximum,  unless_beaten(a, b, g, operand))
RULE(gradient_of_choose,   operand == 1 ? only_if(a, g) : unless(a, g))
RULE(gradient_of_multiply_add, operand == 2 ? g : multiply(g, operand == 0 ? b : a))
RULE(gradient_of_square_sum,   multiply(scale(g, 2), y->operands[operand]))

RULE(gradient_of_remainder,
     operand == 0 ? g : multiply(g, unary(OP_ROUND, divide(subtract(y, a), b))))

// The masks give x^0, and 0^p for p >= 0, a gradient of 0, where the formulas give NaN.
RULE(gradient_of_power, multiply(g, operand == 0
     ? unless(is_zero(b), multiply(b, binary(OP_POWER, a, shift(b, -1))))
     : unless(multiply(is_zero(a), binary(OP_GREATER_EQUAL, b, number(b, 0))),
              multiply(y, unary(OP_LOG, a)))))

RULE(gradient_of_relu_backward,
     operand == 0 ? binary(y->op, g, b) : gradient_zero(y, g, operand))
RULE(gradient_of_tanh_backward,
     operand == 0 ? binary(y->op, g, b) : multiply(multiply(g, a), scale(b, -2)))
RULE(gradient_of_sigmoid_backward,
     operand == 0 ? binary(y->op, g, b) : multiply(multiply(g, a), shift(scale(b, -2), 1)))

RULE(gradient_of_log_softmax, binary(OP_LOG_SOFTMAX_BACKWARD, g, y))
RULE(gradient_of_log_softmax_backward, operand == 0
     ? subtract(g, sum_columns(multiply(g, unary(OP_EXP, b))))
     : negate(multiply(multiply(g, unary(OP_EXP, b)), sum_columns(a))))

RULE(gradient_of_matmul,
     operand == 0 ? binary(OP_MATMUL, g, transpose(b)) : binary(OP_MATMUL, transpose(a), g))
RULE(gradient_of_sum,         expand(g, &a->shape))
RULE(gradient_of_reshape,     reshape(g, &a->shape))
RULE(gradient_of_to_members,   unary(OP_FROM_MEMBERS, g))
RULE(gradient_of_from_members, unary(OP_TO_MEMBERS, g))
RULE(gradient_of_scatter_add, gather(g, b, y->attributes.at[0]))

RULE(gradient_of_convolve, operand == 0 ? windowed(y, OP_CONVOLVE_TO_INPUT, g, b)
                                        : windowed(y, OP_CONVOLVE_TO_WEIGHT, g, a))
RULE(gradient_of_to_input, operand == 0 ? windowed(y, OP_CONVOLVE, g, b)
                                        : windowed(y, OP_CONVOLVE_TO_WEIGHT, a, g))
RULE(gradient_of_to_weight, operand == 0 ? windowed(y, OP_CONVOLVE, b, g)
                                         : windowed(y, OP_CONVOLVE_TO_INPUT, a, g))
// clang-format on

static int64_t operand_length(const Node *node, int operand) {
  return node->operands[operand]->shape.size[node->attributes.at[0]];
}

RULE(gradient_of_gather, scatter_add(g, b, y->attributes.at[0], operand_length(y, 0)))
RULE(gradient_of_pad, slice(g, y->attributes.at[0], y->attributes.at[1], operand_length(y, 0)))

Node *gradient_of_concat(Node *y, Node *g, int operand) {
  int64_t start = 0;
  for (int i = 0; i < operand; i++) start += operand_length(y, i);
  return slice(g, y->attributes.at[0], start, operand_length(y, operand));
}

// Moves the elements one step along a recurrence's axis, and fills the gap with 0.
static Node *delayed(Node *x, int64_t axis, bool backwards) {
  int64_t length = x->shape.size[axis];
  if (length == 0) return x;
  Node *kept = slice(x, axis, backwards, length - 1);
  return build(OP_PAD, &kept, 1, (Attributes){{axis, !backwards, length}});
}

// The gradient is the same recurrence in the other direction.
Node *gradient_of_recurrence(Node *y, Node *g, int operand) {
  int64_t axis = y->attributes.at[0], backwards = y->attributes.at[1];
  Node *operands[] = {delayed(y->operands[0], axis, !backwards), g};
  Node *carried = build(OP_RECURRENCE, operands, 2, (Attributes){{axis, !backwards}});
  return operand == 1 ? carried : multiply(carried, delayed(y, axis, backwards));
}

Node *gradient_of_slice(Node *y, Node *g, int operand) {
  Attributes padded = y->attributes;
  padded.at[2] = operand_length(y, operand);
  return build(OP_PAD, &g, 1, padded);
}

Node *gradient_of_permute(Node *y, Node *g, int operand) {
  (void)operand;
  Attributes inverse = {0};
  for (int axis = 0; axis < MAX_AXES; axis++) inverse.at[y->attributes.at[axis]] = axis;
  return build(OP_PERMUTE, &g, 1, inverse);
}
