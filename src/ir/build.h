// The words that gradient rules and composites are written in.
#pragma once

#include "base/failure.h"
#include "ir/types.h"

#define LOG_ROOT_TWO_PI 0.9189385332046728

static inline Node *build(Op op, Node **operands, int count, Attributes attributes) {
  return operands[0] ? function_add(operands[0]->function, op, operands, count, &attributes) : NULL;
}

static inline Node *unary(Op op, Node *x) { return build(op, &x, 1, NO_ATTRIBUTES); }

static inline Node *binary(Op op, Node *a, Node *b) {
  return build(op, (Node *[]){a, b}, 2, NO_ATTRIBUTES);
}

static inline Node *ternary(Op op, Node *a, Node *b, Node *c) {
  return build(op, (Node *[]){a, b, c}, 3, NO_ATTRIBUTES);
}

// A constant in the graph that `neighbour` belongs to.
static inline Node *number(const Node *neighbour, double value) {
  return neighbour ? function_constant(neighbour->function, value) : NULL;
}

static inline Node *negate(Node *x) { return unary(OP_NEGATE, x); }
static inline Node *add(Node *a, Node *b) { return binary(OP_ADD, a, b); }
static inline Node *subtract(Node *a, Node *b) { return binary(OP_SUBTRACT, a, b); }
static inline Node *multiply(Node *a, Node *b) { return binary(OP_MULTIPLY, a, b); }
static inline Node *divide(Node *a, Node *b) { return binary(OP_DIVIDE, a, b); }
static inline Node *greater(Node *a, Node *b) { return binary(OP_GREATER, a, b); }
static inline Node *square(Node *x) { return multiply(x, x); }
static inline Node *scale(Node *x, double factor) { return multiply(x, number(x, factor)); }
static inline Node *shift(Node *x, double amount) { return add(x, number(x, amount)); }
static inline Node *is_zero(Node *x) { return binary(OP_EQUAL, x, number(x, 0)); }

static inline Node *multiply_add(Node *a, Node *b, Node *c) {
  return ternary(OP_MULTIPLY_ADD, a, b, c);
}

static inline Node *choose(Node *condition, Node *yes, Node *no) {
  return ternary(OP_CHOOSE, condition, yes, no);
}

// Masks that, unlike a product with 0, also stop an infinite or NaN `x`.
static inline Node *only_if(Node *condition, Node *x) { return choose(condition, x, number(x, 0)); }
static inline Node *unless(Node *condition, Node *x) { return choose(condition, number(x, 0), x); }

static inline Node *reshape(Node *x, const Shape *shape) {
  return build(OP_RESHAPE, &x, 1, attributes_of_shape(shape));
}

static inline Node *expand(Node *x, const Shape *shape) {
  return build(OP_EXPAND, &x, 1, attributes_of_shape(shape));
}

// `x` for each of so many members, unless it has them already.
static inline Node *spread(Node *x, int64_t members) {
  if (!x || members == 1 || x->shape.members != 1) return x;
  Shape shape = shape_resized(x->shape, LAST_AXIS, members);
  return unary(OP_TO_MEMBERS, expand(x, &shape));
}

// The members' elements one after the other along `axis`, which is the last that has any.
static inline Node *members_along(Node *x, int64_t axis, int64_t members) {
  if (!x || members == 1) return x;
  Shape shape = shape_resized(x->shape, axis, x->shape.size[axis] * members);
  return reshape(unary(OP_FROM_MEMBERS, spread(x, members)), &shape);
}

static inline Node *zeros_like(const Node *neighbour, const Shape *shape) {
  return spread(expand(number(neighbour, 0), shape), shape->members);
}

// How a composite writes to one of its operands. The old value stays while writes are suspended.
static inline Node *write_to(Node **target, Node *value) {
  Node *may_write = (*target)->function->may_write;
  if (may_write) value = choose(may_write, value, *target);
  if (value && value->shape.members > (*target)->shape.members) {
    failure_record(FAILURE_SHAPE,
                   "members would write their own values to a tensor that they share");
    return NULL;
  }
  return *target = spread(value, (*target)->shape.members);
}

static inline Node *transpose(Node *x) { return build(OP_PERMUTE, &x, 1, TRANSPOSED); }
static inline Node *sum_all(Node *x) { return build(OP_SUM, &x, 1, ALL_AXES); }
static inline Node *sum_columns(Node *x) {
  return build(OP_SUM, &x, 1, (Attributes){.axis_count = 1});
}

static inline Node *slice(Node *x, int64_t axis, int64_t start, int64_t length) {
  return build(OP_SLICE, &x, 1, (Attributes){.axis = axis, .start = start, .length = length});
}

static inline Node *gather(Node *x, Node *index, int64_t axis) {
  return build(OP_GATHER, (Node *[]){x, index}, 2, (Attributes){.axis = axis});
}

static inline Node *scatter_add(Node *x, Node *index, int64_t axis, int64_t length) {
  return build(OP_SCATTER_ADD, (Node *[]){x, index}, 2,
               (Attributes){.axis = axis, .length = length});
}
