// Views cost nothing: each is its base's memory with other strides, worked out here.
#include "compile/passes.h"

bool layout_is_dense(const Node *node) {
  int64_t dense[MAX_AXES];
  shape_strides(&node->shape, dense);
  return memcmp(dense, node->layout.strides, sizeof dense) == 0;
}

bool layout_is_whole(const Node *node) {
  return layout_is_dense(node) &&
         shape_count(&node->shape) == shape_count(&node->layout.base->shape);
}

int64_t layout_outer_step(const Node *node, int64_t axis) {
  int64_t expected = 1, step = NONE;
  for (int at = 0; at < MAX_AXES; at++) {
    if (node->shape.size[at] == 1) continue;
    if (at > axis && step == NONE) expected = step = node->layout.strides[at];
    if (node->layout.strides[at] != expected) return NONE;
    expected *= node->shape.size[at];
  }
  return step == NONE ? expected : step;
}

static Layout layout_of(Node *node) {
  Layout layout = {.base = node};
  if (node_kind(node) == KIND_VIEW) layout = node->operands[0]->layout;
  const Attributes *given = &node->attributes;
  switch (node->op) {
  case OP_EXPAND: break; // the stretched axes have stride 0 already
  case OP_PERMUTE:
    for (int axis = 0; axis < MAX_AXES; axis++) {
      layout.strides[axis] = node->operands[0]->layout.strides[given->order[axis]];
    }
    break;
  case OP_SLICE:
    layout.offset += given->start * layout.strides[given->axis];
    if (given->length == 1) layout.strides[given->axis] = 0;
    break;
  default: shape_strides(&node->shape, layout.strides);
  }
  return layout;
}

Node *simplified_add(Function *function, Op op, Node **operands, int count,
                     const Attributes *attributes) {
  Node *node = function_add(function, op, operands, count, attributes);
  if (node) node->layout = layout_of(node);
  return node;
}

int changed_operand(const Node *node) {
  if (node->op == OP_SCATTER_INTO || node->op == OP_ADD_INTO) return 2;
  return node->op == OP_RESULT && node->position < node->operands[0]->operand_count ? node->position
                                                                                    : NONE;
}
