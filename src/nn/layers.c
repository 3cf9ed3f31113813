// Dense layers, norms, convolution and pooling.
#include "ir/build.h"
#include "ir/rules.h"

EXPANSION(expand_dense) {
  Node *affine = add(binary(OP_MATMUL, x[0], x[1]), x[2]);
  Op activation = (Op)attributes->activation;
  return activation == OP_COPY ? affine : unary(activation, affine);
}

static Node *mean_of_columns(Node *x) {
  return build(OP_MEAN, &x, 1, (Attributes){.axis_count = 1});
}

EXPANSION(expand_normalize) {
  Node *deviation = attributes->is_centered ? subtract(x[0], mean_of_columns(x[0])) : x[0];
  Node *size = unary(OP_SQRT, add(mean_of_columns(square(deviation)), x[1]));
  Node *factor = divide(number(size, 1), size);
  return build(OP_NORMALIZED, (Node *[]){multiply(deviation, factor), x[0], factor}, 3,
               *attributes);
}

// Each element divides for itself, so that the sums need no kernel of their own for that.
static Node *mean_beside_each(Node *x) {
  return x ? scale(expand(sum_columns(x), &x->shape), 1 / (double)x->shape.size[0]) : NULL;
}

Node *gradient_of_normalized(Node *y, Node *g, int operand) {
  (void)operand;
  Node *rest = subtract(g, multiply(y, mean_beside_each(multiply(g, y))));
  if (y->attributes.is_centered) rest = subtract(rest, mean_beside_each(g));
  return multiply(rest, y->operands[2]);
}

EXPANSION(expand_convolution) {
  const Window *window = &attributes->window;
  Node *y = build(OP_CONVOLVE, x, 2, *attributes);
  Shape planes = shape_matrix(area_of(window->result), window->filters);
  planes.size[2] = x[0]->shape.size[1];
  return y ? reshape(add(reshape(y, &planes), transpose(x[2])), &y->shape) : NULL;
}

EXPANSION(expand_max_pool) {
  const Window *window = &attributes->window;
  int64_t batch = x[0]->shape.size[1];
  Shape planes = shape_matrix(area_of(window->size), window->channels * batch);
  Shape result = shape_matrix(area_of(window->result) * window->channels, batch);
  return reshape(gather(reshape(x[0], &planes), build(OP_WINDOW_ARGMAX, x, 1, *attributes), 0),
                 &result);
}
