// Ops, as ops/table.def lists them. A primitive has kernels and a gradient rule; a composite has
// an expansion into other ops and needs neither.
#pragma once

#include "base/shape.h"

typedef enum {
#define ELEMENTWISE(op, ...) op,
#define PRIMITIVE(op, ...) op,
#define COMPOSITE(op, ...) op,
#include "ops/table.def"
#undef ELEMENTWISE
#undef PRIMITIVE
#undef COMPOSITE
  OP_COUNT
} Op;

typedef enum {
  KIND_SOURCE, // has its value from outside the plan
  KIND_ALIAS,  // its first operand, with another gradient
  KIND_VIEW,   // its operand's memory, with other strides
  KIND_COMPOSITE,
  // Each remaining kind is a kind of kernel.
  KIND_ELEMENTWISE,
  KIND_PRODUCT,
  KIND_AXIS,
  KIND_WINDOW,
  KIND_SQUARE_SUM,
  KIND_CAST,
} OpKind;

// How a window slides over images. A tensor has one image in each column, with the width varying
// fastest, then the height, then the channel. Pairs are (width, height).
typedef struct {
  int32_t channels, filters;
  int32_t size[2], result[2]; // of an image, and of the grid of the window's positions
  int32_t kernel[2], stride[2], dilation[2];
  int32_t padding[2]; // zeros in front; those behind follow from `result`
} Window;

static inline int64_t area_of(const int32_t sides[2]) { return (int64_t)sides[0] * sides[1]; }

// An op's whole-number settings. They are part of a plan's structure; scalars are operands.
typedef union {
  int64_t at[sizeof(Window) / sizeof(int64_t)];
  Window window;
} Attributes;

static inline Attributes attributes_of_shape(const Shape *shape) {
  Attributes attributes = {{0}};
  memcpy(attributes.at, shape->size, sizeof shape->size);
  return attributes;
}

#define NO_ATTRIBUTES ((Attributes){{0}})

// The attributes of OP_PERMUTE that transpose matrices, and of OP_SUM that add up all of each
// member, or the members.
#define TRANSPOSED ((Attributes){{1, 0, 2, 3, 4, 5}})
#define ALL_AXES ((Attributes){{0, MEMBER_AXIS}})
#define OVER_MEMBERS ((Attributes){{MEMBER_AXIS, 1}})

// Ops that take ANY_NUMBER of operands may have more than MAX_OPERANDS.
enum { MAX_OPERANDS = 3, ANY_NUMBER = -1 };

// What a shape rule sees.
typedef struct {
  const Shape *const *operands;
  int count;
  const Attributes *attributes;
} Signature;

typedef struct Node Node;

// Checks the operands and gives the result's shape.
typedef bool ShapeRule(const Signature *signature, Shape *result);

// The gradient for operand `operand` of `node`, given the gradient `g` of its result. It may be
// left broadcast: the caller sums it to the operand's shape.
typedef Node *GradientRule(Node *node, Node *g, int operand);

// Builds a composite's result. To write to an operand, it replaces that entry of `operands`.
typedef Node *Expansion(Node **operands, int count, const Attributes *attributes);

enum { NO_OPERAND = 0, FIRST = 1, SECOND = 2, THIRD = 4, ALL = 7 };

typedef struct {
  const char *name;
  OpKind kind;
  int operand_count;
  unsigned differentiable;
  ShapeRule *shape;
  GradientRule *gradient;
  Expansion *expand;
} OpRow;

extern const OpRow op_table[OP_COUNT];

static inline bool op_is_differentiable(Op op, int operand) {
  unsigned mask = op_table[op].differentiable;
  return mask == ALL || (operand < MAX_OPERANDS && ((mask >> operand) & 1));
}
