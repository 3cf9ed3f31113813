// The graph of primitives that rules build and passes rewrite.
//
// Builders give NULL on failure and accept NULL, so a rule is one expression and its caller checks
// once.
#pragma once

#include "base/dtype.h"
#include "base/memory.h"
#include "ops/op.h"

// Nodes are in the order they were made, so each comes after its operands.
typedef struct {
  Region region;
  ARRAY(Node *) nodes;
  DType dtype; // of the arithmetic
} Graph;

// Where a node's elements are: in the memory of `base`, which is the node itself unless it is a
// view. In elements; an axis of size 1 has stride 0.
typedef struct {
  Node *base;
  int64_t offset;
  int64_t strides[MAX_AXES];
} Layout;

struct Node {
  Graph *graph;
  int index;
  Op op;
  DType dtype;
  Shape shape;
  Attributes attributes;
  Node **operands;
  int operand_count;
  int position;  // OP_INPUT's slot, or OP_SCALAR's place among the scalars
  double number; // OP_CONSTANT's value
  Node *known;   // has the same value, which a tape computed earlier
  Layout layout; // set by graph/layout.c
};

void graph_free(Graph *graph);

// Adds a primitive, or the expansion of a composite.
Node *graph_add(Graph *graph, Op op, Node **operands, int count, const Attributes *attributes);

// What graph_add() makes instead of a cast or a product that meets a quantized tensor.
bool has_quantized_form(Op op, Node *const *operands, const Attributes *attributes);
Node *quantized_form(Op op, Node *const *operands);

Node *graph_constant(Graph *graph, double number);

static inline OpKind node_kind(const Node *node) { return op_table[node->op].kind; }
