// Spares the widening of whole f16 tensors: a product reads them as they are stored, on a device
// that can, and a small slice is widened alone.
#include "compile/passes.h"

enum { RUN = 8, WORTH_IT = 1 << 21 }; // elements; multiply-adds

static bool is_widened(const Node *operand) {
  const Node *base = operand->layout.base;
  return base->op == OP_CAST && base->operands[0]->dtype == DTYPE_F16;
}

static Layout stored_layout(const Node *operand) {
  Layout layout = operand->layout, stored = layout.base->operands[0]->layout; // which is dense
  layout.base = stored.base;
  layout.offset += stored.offset;
  return layout;
}

static bool is_in_runs(const Node *operand) {
  Layout layout = stored_layout(operand);
  int along = layout.strides[0] != 1;
  int64_t steps = layout.offset | operand->shape.size[along];
  for (int axis = 0; axis < MAX_AXES; axis++) steps |= axis == along ? 0 : layout.strides[axis];
  return layout.strides[along] == 1 && steps % RUN == 0;
}

static Node *stored_view(Function *function, Node *operand) {
  Attributes same = attributes_of_shape(&operand->shape);
  Node *view = simplified_add(function, OP_EXPAND, &operand, 1, &same);
  if (!view) return NULL;
  view->layout = stored_layout(operand);
  view->dtype = DTYPE_F16;
  return view;
}

// A cast reads whole words, so it cannot start at an odd element.
Node *widen_alone(Function *function, Node *slice) {
  enum { SMALL_SHARE = 16 };
  const Node *whole = slice->layout.base;
  if (!is_widened(slice) || !layout_is_dense(slice) || stored_layout(slice).offset % 2 != 0 ||
      SMALL_SHARE * shape_count(&slice->shape) > shape_count(&whole->shape)) {
    return slice;
  }
  Node *view = stored_view(function, slice);
  Node *widened = view ? simplified_add(function, OP_CAST, &view, 1, &whole->attributes) : NULL;
  if (widened) widened->dtype = whole->dtype;
  return widened;
}

bool read_halves_in_place(Function *function, const Shape *result, Node *operands[2]) {
  int64_t depth = operands[0]->shape.size[1];
  bool fits = result->size[0] % RUN == 0 && (double)shape_count(result) * (double)depth >= WORTH_IT;
  for (int i = 0; i < 2; i++) fits = fits && is_widened(operands[i]) && is_in_runs(operands[i]);
  for (int i = 0; fits && i < 2; i++) {
    if (!(operands[i] = stored_view(function, operands[i]))) return false;
  }
  return true;
}
