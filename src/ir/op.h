// Ops, as ir/table.def lists them. A primitive has kernels and a gradient rule; a composite has
// an expansion into other ops and needs neither.
#pragma once

#include <limits.h>

#include "base/shape.h"

typedef enum {
#define ELEMENTWISE(op, ...) op,
#define PRIMITIVE(op, ...) op,
#define COMPOSITE(op, ...) op,
#include "ir/table.def"
#undef ELEMENTWISE
#undef PRIMITIVE
#undef COMPOSITE
  OP_COUNT
} Op;

typedef enum {
  KIND_SOURCE, // has its value from outside the plan
  KIND_ALIAS,  // its first operand, with another gradient
  KIND_VIEW,   // its operand's memory, with other strides
  KIND_RESULT, // one of the values that a loop leaves
  KIND_COMPOSITE,
  // Each remaining kind is a kind of kernel.
  KIND_ELEMENTWISE,
  KIND_PRODUCT,
  KIND_AXIS,
  KIND_QUANTIZED,
  KIND_RANDOM,
  KIND_MATRIX,
  KIND_WINDOW,
  KIND_ATTENTION,
  KIND_SQUARE_SUM,
  KIND_CAST,
  KIND_LOOP,
  KIND_GROUP, // of no op: kernels that a GPU runs as one shader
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

// A loop runs its body `turns` times. The next three fields after `is_reversed` are positions among
// its operands, or NONE.
typedef struct {
  union {
    struct Body *recorded;     // in a trace
    struct Function *function; // in a function
  } body;
  int64_t turns, is_reversed;
  int64_t condition; // of a branch. Where it is 0 nothing uses the loop, so it need not run
  int64_t failure;   // a carried value: once it is not 0, no later turn is needed
  int64_t goes_on;   // the same, once it is 0 for every member
  int64_t writes;    // in a trace: the tensors that the body wrote take their last values
} LoopAttributes;

// An op's whole-number settings; ir/table.def says which it has. They are part of a plan's
// structure, whereas scalars are operands. Every alternative fills the union, so that setting one
// leaves no byte undefined.
typedef union {
  int64_t words[sizeof(Shape) / sizeof(int64_t)];
  struct {
    int64_t axis, axis_count, start, length, is_reversed, keeps_last_axis, dtype, position;
  };
  struct { // its `axis` is 0
    int64_t before_stream, stream, word, rows, columns, after_columns[3];
  };
  struct {
    int64_t activation, is_centered, update, coefficient, terms, site;
    int64_t checked_members; // of the ops with which a check finds the first bad one among so many
    int64_t absorbs; // of an elementwise op: a gradient of 0 stays 0, even where the slope is NaN
  };
  struct {
    int64_t is_causal, has_mask, is_capped, drops, after_drops[4];
  };
  struct {
    int64_t order[MAX_AXES], after_order[2];
  };
  struct {
    Window window;
    int64_t after_window;
  };
  struct {
    LoopAttributes loop;
    int64_t after_loop;
  };
  Shape shape;
} Attributes;

static inline Attributes attributes_of_shape(const Shape *shape) {
  return (Attributes){.shape = *shape};
}

static inline bool attributes_equal(const Attributes *a, const Attributes *b) {
  _Static_assert(sizeof a->words == sizeof *a, "`words` covers every other member");
  return memcmp(a->words, b->words, sizeof a->words) == 0;
}

#define NO_ATTRIBUTES ((Attributes){{0}})

// The attributes of OP_PERMUTE that transpose matrices, and of OP_SUM that add up all elements.
#define TRANSPOSED ((Attributes){.order = {1, 0, 2, 3, 4, 5}})
#define ALL_AXES ((Attributes){.axis_count = MAX_AXES})

// The operands of OP_CHECK, which writes the first four.
enum { REPORT_SITE, REPORT_VALUE, REPORT_MEMBER, REPORT_TURN, REPORT_PARTS };
enum { CHECK_IS_BAD = REPORT_PARTS, CHECK_FOUND, CHECK_TURN, CHECK_OPERAND_COUNT };

// The operands of attention. The first three, and the result, are [depth, heads, tokens, samples].
// Neighbouring heads may share their keys or values, and so may all samples. The mask is added to
// the scores, which are [keys, queries, heads, samples]. A query that it hides all keys from gives
// 0.
enum { ATTEND_Q, ATTEND_K, ATTEND_V, ATTEND_MASK, ATTEND_SCALE };

// The composite has two more: a bound on the scores, by a tanh, and dropout's factors on the
// weights.
enum { ATTEND_CAP = ATTEND_SCALE + 1, ATTEND_KEPT };

// So has the gradient: the result, and its gradient.
enum { ATTEND_Y = ATTEND_SCALE + 1, ATTEND_G };

enum { DEEPEST_HEAD = 128 }; // that the kernels take

// Ops that take ANY_NUMBER of operands may have more than MAX_OPERANDS.
enum { MAX_OPERANDS = 3, ANY_NUMBER = -1 };

// What a shape rule sees: the shapes of one member.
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

// Builds `node` for all members of a population at once. `operands` are its operands with their
// members along the last axis, and so is the result.
typedef Node *MapRule(const Node *node, Node **operands);

// Builds a composite's result. To write to an operand, it replaces that entry of `operands`.
typedef Node *Expansion(Node **operands, int count, const Attributes *attributes);

enum { NO_OPERAND = 0, FIRST = 1, SECOND = 2, THIRD = 4, ALL = 7, FIRST_FOUR = 15 };

typedef struct {
  const char *name;
  OpKind kind;
  int operand_count;
  unsigned differentiable;
  ShapeRule *shape;
  GradientRule *gradient;
  MapRule *map;
  Expansion *expand;
} OpRow;

extern const OpRow op_table[OP_COUNT];

// Checks the operands and gives the result's shape, with its members.
bool op_shape(Op op, const Signature *signature, Shape *result);

// Whether the op's slope can be NaN or infinite, so that `absorbs` matters.
static inline bool op_can_absorb(Op op) {
  return op_table[op].kind == KIND_ELEMENTWISE && op_table[op].differentiable != NO_OPERAND &&
         op != OP_COPY && op != OP_NEGATE && op != OP_ADD && op != OP_SUBTRACT && op != OP_CHOOSE &&
         op != OP_ABSORB && op != OP_UNLESS_NAN && op != OP_TO_REAL && op != OP_MINIMUM &&
         op != OP_MAXIMUM;
}

static inline bool op_is_differentiable(Op op, int operand) {
  unsigned mask = op_table[op].differentiable;
  return mask == ALL || (operand < CHAR_BIT && ((mask >> operand) & 1));
}
