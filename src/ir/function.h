// A function: the engine's one form of program. It is a list of nodes, each a primitive op on
// earlier ones, with parameters and outputs. It has no side effects, so transforms and passes may
// copy, drop or reorder its nodes.
//
// A node of OP_LOOP has another function as its body, and an operand for each of the body's
// parameters. Nodes of OP_RESULT pick what the loop leaves: see loop_result().
//
// Whatever adds a node gives NULL on failure and accepts NULL, so a rule is one expression and its
// caller checks once.
#pragma once

#include "base/dtype.h"
#include "base/index_map.h"
#include "base/memory.h"
#include "ir/op.h"

typedef struct Function Function;

// Functions that are freed together, with the working memory of those who made them.
typedef struct {
  Region region;
  ARRAY(Function *) functions;
  DType reals, integers; // the dtypes of the arithmetic
  bool has_members;
  bool is_for_export, is_for_gpu; // by which a composite may choose its expansion
} Module;

// How a parameter gets its value.
typedef enum {
  PASS_WHOLE,   // the operand, in every turn
  PASS_BY_TURN, // the operand's elements are cut into equal runs, and each turn gets one
  PASS_CARRIED, // the operand in the first turn, and then `next` of the turn before
} Passing;

// In a function that is no body, a carried parameter is a tensor that `next` overwrites.
typedef struct {
  Node *node, *next;
  Passing passing;
} Parameter;

typedef struct {
  Node *node;
  int slot; // of the plan; a body's outputs get theirs when it is compiled
} Output;

struct Function {
  Module *module;
  ARRAY(Node *) nodes; // in the order they were made, so each comes after its operands
  ARRAY(Parameter) parameters;
  ARRAY(Output) outputs;

  Node *may_write; // while it is lowered: NULL, or 0 where a failure or a branch suspends writes
  bool absorbs;    // its new elementwise nodes get that attribute
  Function *mapped, *unmapped; // what transform/map.c made of it, or made it from
  Function *grouped;           // what transform/group.c last made of it, for so many `groups`
  int64_t groups;
};

// Where a node's elements are: in the memory of `base`, which is the node itself unless it is a
// view. In elements; an axis of size 1 has stride 0.
typedef struct {
  Node *base;
  int64_t offset;
  int64_t strides[MAX_AXES];
} Layout;

struct Node {
  Function *function;
  int index;
  Op op;
  DType dtype;
  Shape shape;
  Attributes attributes;
  Node **operands;
  int operand_count;
  int position;  // OP_INPUT's slot, OP_SCALAR's place among the scalars, or which OP_RESULT it is
  double number; // OP_CONSTANT's value
  Node *known;   // has the same value, which a tape computed earlier
  Layout layout; // set by compile/layout.c
};

void module_free(Module *module);

// Zeroed memory that lasts as long as the module.
#define SCRATCH(module, type, count)                                                               \
  ((type *)region_zeroed(&(module)->region, (size_t)(count), sizeof(type)))

Function *function_new(Module *module);

// Adds a primitive, or the expansion of a composite.
Node *function_add(Function *function, Op op, Node **operands, int count,
                   const Attributes *attributes);

// What function_add() makes instead of a cast or a product that meets a quantized tensor.
bool has_quantized_form(Op op, Node *const *operands, const Attributes *attributes);
Node *quantized_form(Op op, Node *const *operands);

Node *function_constant(Function *function, double number);

// Adds a parameter, whose slot follows from its position.
Node *function_parameter(Function *function, const Shape *shape, DType dtype, Passing passing);

// The position of `node` among the outputs, to which it is added if need be; or NONE.
int function_output(Function *function, Node *node);

// Adds a node like `original`, whose operands are `image[operand->index]`.
Node *function_copy(Function *function, const Node *original, Node *const *image);

// Marks, by index, all that the marked nodes are computed from.
void function_mark_needed(const Function *function, bool *is_needed);

static inline OpKind node_kind(const Node *node) { return op_table[node->op].kind; }

static inline Function *loop_body(const Node *loop) { return loop->attributes.loop.body.function; }

// Positions count the body's parameters and then its outputs. A carried parameter gives its last
// value, and an output its values of all turns, one after the other.
Node *loop_result(Node *loop, int position);

// The shape of those values: the turns stand side by side.
static inline Shape shape_of_turns(const Shape *each, int64_t turns) {
  Shape shape = shape_matrix(each->size[0], shape_span(each, 1, MAX_AXES) * turns);
  return shape_with_members(shape, each->members);
}
