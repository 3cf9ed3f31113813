// Gradient rules. They are written in ops, so gradients run on every back end, fuse like any other
// op and have gradients of their own. Where the result can stand in for an operand a rule uses the
// result, which lets a composite's gradient skip recomputing its inside.
#include "ir/build.h"
#include "ir/rules.h"

// Defines a rule from an expression like those of the elementwise rows of ir/table.def.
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

#define NO_SLOPE expand(number(y, 0), &y->shape)
#define ELEMENTWISE(op, count, mask, gradient) RULE(gradient_of_##op, gradient)
#define PRIMITIVE(...)
#define COMPOSITE(...)
#include "ir/table.def"

// clang-format off
RULE(gradient_zero,        NO_SLOPE)
RULE(gradient_unchanged,   g)
RULE(gradient_as_declared, multiply(g, y->operands[2]))
RULE(gradient_of_gate,     only_if(b, g))
RULE(gradient_of_square_sum,   multiply(scale(g, 2), y->operands[operand]))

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
RULE(gradient_of_scatter_add, gather(g, b, y->attributes.axis))

RULE(gradient_of_convolve, operand == 0 ? windowed(y, OP_CONVOLVE_TO_INPUT, g, b)
                                        : windowed(y, OP_CONVOLVE_TO_WEIGHT, g, a))
RULE(gradient_of_to_input, operand == 0 ? windowed(y, OP_CONVOLVE, g, b)
                                        : windowed(y, OP_CONVOLVE_TO_WEIGHT, a, g))
RULE(gradient_of_to_weight, operand == 0 ? windowed(y, OP_CONVOLVE, b, g)
                                         : windowed(y, OP_CONVOLVE_TO_INPUT, a, g))
// clang-format on

static int64_t operand_length(const Node *node, int operand) {
  return node->operands[operand]->shape.size[node->attributes.axis];
}

RULE(gradient_of_gather, scatter_add(g, b, y->attributes.axis, operand_length(y, 0)))
RULE(gradient_of_pad, slice(g, y->attributes.axis, y->attributes.start, operand_length(y, 0)))

Node *gradient_of_concat(Node *y, Node *g, int operand) {
  int64_t start = 0;
  for (int i = 0; i < operand; i++) start += operand_length(y, i);
  return slice(g, y->attributes.axis, start, operand_length(y, operand));
}

// Moves the elements one step along a recurrence's axis, and fills the gap with 0.
static Node *delayed(Node *x, int64_t axis, bool backwards) {
  int64_t length = x->shape.size[axis];
  if (length == 0) return x;
  Node *kept = slice(x, axis, backwards, length - 1);
  return build(OP_PAD, &kept, 1, (Attributes){.axis = axis, .start = !backwards, .length = length});
}

// The gradient is the same recurrence in the other direction.
Node *gradient_of_recurrence(Node *y, Node *g, int operand) {
  int64_t axis = y->attributes.axis, backwards = y->attributes.is_reversed;
  Node *operands[] = {delayed(y->operands[0], axis, !backwards), g};
  Node *carried =
      build(OP_RECURRENCE, operands, 2, (Attributes){.axis = axis, .is_reversed = !backwards});
  return operand == 1 ? carried : multiply(carried, delayed(y, axis, backwards));
}

Node *gradient_of_slice(Node *y, Node *g, int operand) {
  Attributes padded = y->attributes;
  padded.length = operand_length(y, operand);
  return build(OP_PAD, &g, 1, padded);
}

Node *gradient_of_permute(Node *y, Node *g, int operand) {
  (void)operand;
  Attributes inverse = {0};
  for (int axis = 0; axis < MAX_AXES; axis++) inverse.order[y->attributes.order[axis]] = axis;
  return build(OP_PERMUTE, &g, 1, inverse);
}

Node *gradient_of_add_into(Node *y, Node *g, int operand) {
  return operand == 0 ? gather(g, y->operands[1], y->attributes.axis) : g;
}

Node *gradient_of_scatter_into(Node *y, Node *g, int operand) {
  if (operand == 0) return gradient_of_add_into(y, g, operand);
  Node *operands[] = {expand(number(y, 0), &y->operands[0]->shape), y->operands[1], g};
  return build(OP_SCATTER_INTO, operands, 3, y->attributes);
}

// ---- Matrices ----

// 1 where the row of a square matrix like `a` stands in that relation to the column, else 0.
static Node *pattern(const Node *a, Op relation) {
  Shape column = shape_matrix(a->shape.size[0], 1);
  Node *ones = expand(number(a, 1), &column), *rows = binary(OP_RECURRENCE, ones, ones);
  return binary(relation, transpose(rows), rows);
}

// The upper triangle, with half of the diagonal.
static Node *upper_half(Node *x) {
  return x ? multiply(x, scale(add(pattern(x, OP_GREATER), pattern(x, OP_GREATER_EQUAL)), 0.5))
           : NULL;
}

static Node *backsolve(Node *r, Node *b, bool is_transposed) {
  return build(OP_BACKSOLVE, (Node *[]){r, b}, 2, (Attributes){.is_reversed = is_transposed});
}

// As in Murray, "Differentiation of the Cholesky decomposition" (2016), for the upper factor.
Node *gradient_of_cholesky(Node *y, Node *g, int operand) {
  (void)operand;
  Node *middle =
      upper_half(binary(OP_MATMUL, only_if(pattern(y, OP_GREATER_EQUAL), g), transpose(y)));
  Node *whole = backsolve(y, transpose(backsolve(y, middle, false)), false);
  return upper_half(add(whole, transpose(whole)));
}

Node *gradient_of_backsolve(Node *y, Node *g, int operand) {
  bool is_transposed = y->attributes.is_reversed;
  Node *of_b = backsolve(y->operands[0], g, !is_transposed);
  if (operand == 1) return of_b;
  Node *full = binary(OP_MATMUL, is_transposed ? y : of_b, transpose(is_transposed ? of_b : y));
  return only_if(pattern(y->operands[0], OP_GREATER_EQUAL), negate(full));
}

Node *gradient_of_solve(Node *y, Node *g, int operand) {
  Node *of_b = binary(OP_SOLVE, transpose(y->operands[0]), g);
  return operand == 1 ? of_b : negate(binary(OP_MATMUL, of_b, transpose(y)));
}

Node *gradient_of_log_determinant(Node *y, Node *g, int operand) {
  Node *a = y->operands[operand], *identity = expand(pattern(a, OP_EQUAL), &a->shape);
  return multiply(slice(g, 0, 0, 1), binary(OP_SOLVE, transpose(a), identity));
}
