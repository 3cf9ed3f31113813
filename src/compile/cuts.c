// Which steps treat the columns of a wide batch apart, and so can run on any tile of them.
#include "compile/tiling.h"
#include "ir/types.h"

enum {
  FEWEST_COLUMNS = 1024,
  LARGEST_SHARED =
      128 << 10, // bytes of a weight that every tile reads, or of a sum that it adds to
};

static bool is_small(const Node *node) {
  return shape_count(&node->shape) * (int64_t)dtype_bytes(node->dtype) <= LARGEST_SHARED;
}

static Cut cut_of_chain(const Step *step) {
  int axis = shape_last_axis(&step->members[0]->shape);
  Cut cut = {.columns = step->members[0]->shape.size[axis]};
  for (int i = 0; i < step->input_count; i++) cut.steps[i] = step->inputs[i]->layout.strides[axis];
  return cut;
}

static Cut cut_of_product(const Step *step) {
  const Node *product = step->members[0], *a = step->inputs[0], *b = step->inputs[1];
  if (shape_last_axis(&product->shape) > 1) return (Cut){0};
  if (is_small(a) && b->shape.size[1] >= a->shape.size[1]) {
    Cut cut = {.columns = product->shape.size[1]};
    for (int i = 1; i < step->input_count; i++) cut.steps[i] = step->inputs[i]->layout.strides[1];
    return cut;
  }
  if (!is_small(product) || step->member_count > 1) return (Cut){0};
  return (Cut){a->shape.size[1], true, {a->layout.strides[1], b->layout.strides[0]}};
}

static Cut cut_along_axis(const Step *step) {
  const Node *node = step->members[0];
  AxisWork axis = axis_work_of(node);
  if (axis.outer == 1 && node->op == OP_GATHER) return (Cut){axis.result_length, false, {0, 1}};
  if (axis.outer == 1 && node->op == OP_SUM && is_small(node)) {
    const Shape *x = &step->inputs[0]->shape;
    int64_t columns = smaller(axis.length, x->size[shape_last_axis(x)]);
    return (Cut){columns, true, {shape_count(x) / columns}};
  }
  // A tile's kernels have no working memory.
  if (node->op == OP_ARGSORT || is_long_scatter(node->op, node->dtype, &axis)) return (Cut){0};
  Cut cut = {.columns = axis.outer};
  for (int i = 0; i < step->input_count; i++) {
    const Node *input = step->inputs[i];
    cut.steps[i] = node->op == OP_CONCAT ? layout_outer_step(input, node->attributes.axis)
                   : i == 1 && operand_type(node->op, 1) == TYPE_ANY
                       ? axis.index_stride
                       : shape_count(&input->shape) / axis.outer;
  }
  return cut;
}

static Cut cut_of_square_sum(const Step *step) {
  const Node *x = step->inputs[0];
  if (step->input_count > 1 || shape_count(&step->members[0]->shape) > 1) return (Cut){0};
  return (Cut){x->shape.size[shape_last_axis(&x->shape)],
               true,
               {shape_span(&x->shape, 0, shape_last_axis(&x->shape))}};
}

Cut cut_of(const Step *step) {
  Cut cut = {0};
  const Node *node = step->members[0];
  bool is_empty = shape_count(&node->shape) == 0;
  for (int i = 0; i < step->input_count; i++) is_empty |= shape_count(&step->inputs[i]->shape) == 0;
  if (is_empty || step->input_count > MAX_INPUTS || changed_operand(node) != NONE) return cut;
  switch (node_kind(node)) {
  case KIND_ELEMENTWISE: cut = cut_of_chain(step); break;
  case KIND_PRODUCT: cut = cut_of_product(step); break;
  case KIND_AXIS: cut = cut_along_axis(step); break;
  case KIND_RANDOM: // with one key
    if (step->input_count == 1 && shape_last_axis(&node->shape) <= 1) {
      cut.columns = node->shape.size[shape_last_axis(&node->shape)];
    }
    break;
  case KIND_SQUARE_SUM: cut = cut_of_square_sum(step); break;
  default: break;
  }
  return cut.columns >= FEWEST_COLUMNS ? cut : (Cut){0};
}

bool reads_own_columns(const Cut *cut, int input, const Node *view) {
  int64_t step = cut->steps[input], last = view->layout.offset; // the last column's last element
  for (int axis = 0; axis < MAX_AXES; axis++) {
    last += (view->shape.size[axis] - 1) * view->layout.strides[axis];
  }
  int64_t count = shape_count(&view->layout.base->shape);
  return step * cut->columns == count && last < count;
}

void cut_kernel(Kernel *kernel, const Cut *cut, int64_t width) {
  AxisWork *axis = &kernel->axis;
  if (kernel->kind == KIND_ELEMENTWISE) {
    int64_t *last = &kernel->program.sizes[kernel->program.axis_count - 1];
    *last = *last / cut->columns * width;
  } else if (kernel->kind == KIND_PRODUCT) {
    *(cut->sums ? &kernel->product.depth : &kernel->product.columns) = width;
  } else if (kernel->kind == KIND_AXIS) {
    int64_t *size = axis->outer > 1 ? &axis->outer
                    : cut->sums     ? &axis->length
                                    : &axis->result_length;
    *size = *size / cut->columns * width;
  }
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    Access *access = &kernel->inputs[i]; // the outputs follow
    bool is_cut =
        i < kernel->input_count ? cut->steps[i] != 0 || kernel->op == OP_CONCAT : !cut->sums;
    if (is_cut) access->count = access->count / cut->columns * width;
  }
}
