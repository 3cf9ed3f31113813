// Attention. Its plain form says what it means, in ops that hold all the scores. OP_ATTEND gives
// the same block by block, and so does OP_ATTEND_BACKWARD for the gradient. What those two cannot
// do is left to the plain form: capped scores, dropout, export, and every other derivative.
#include <math.h>

#include "ir/build.h"
#include "ir/rules.h"
#include "transform/transform.h"

// ---- Shapes ----

static bool fits_queries(const Shape *x, const Shape *q) {
  return (x->size[1] == q->size[1] || (x->size[1] > 0 && q->size[1] % x->size[1] == 0)) &&
         (x->size[3] == q->size[3] || x->size[3] == 1) && shape_span(x, 4, MAX_AXES) == 1;
}

bool shape_of_attention(const Signature *signature, Shape *result) {
  const Shape *q = signature->operands[ATTEND_Q], *k = signature->operands[ATTEND_K],
              *v = signature->operands[ATTEND_V], *mask = signature->operands[ATTEND_MASK];
  if (k->size[0] != q->size[0] || k->size[2] != v->size[2] || !fits_queries(q, q) ||
      !fits_queries(k, q) || !fits_queries(v, q)) {
    return FAIL(FAILURE_SHAPE, "the queries, keys and values do not fit: %s, %s and %s",
                shape_text(q).text, shape_text(k).text, shape_text(v).text);
  }
  Shape scores = {{k->size[2], q->size[2], q->size[1], q->size[3], 1, 1}, 1, 4}, masked = scores;
  if (!shape_broadcast(&masked, mask) || !shape_equal(&masked, &scores)) {
    return FAIL(FAILURE_SHAPE, "the mask does not fit the scores: %s and %s", shape_text(mask).text,
                shape_text(&scores).text);
  }
  *result = shape_resized(*q, 0, v->size[0]);
  return shape_check(result);
}

// Of the gradient for q, k or v in the kernel's result, where each has all of q's heads and
// samples.
static Shape shape_of_part(const Shape *q, const Shape *x) {
  return shape_with_members(shape_resized(shape_resized(*q, 0, x->size[0]), 2, x->size[2]), 1);
}

bool shape_of_attend_backward(const Signature *signature, Shape *result) {
  *result = shape_vector(0);
  for (int i = ATTEND_Q; i <= ATTEND_V; i++) {
    Shape part = shape_of_part(signature->operands[ATTEND_Q], signature->operands[i]);
    result->size[0] += shape_count(&part);
  }
  return shape_check(result);
}

// ---- The plain form ----

static Node *permuted(Node *x, int64_t first, int64_t second, int64_t third) {
  return build(OP_PERMUTE, &x, 1, (Attributes){.order = {first, second, third, 3, 4, 5}});
}

// The heads of `b` that share one of `a` become one head with more columns.
static Node *shared_product(Node *a, Node *b) {
  if (!a || !b || a->shape.size[2] == b->shape.size[2]) return binary(OP_MATMUL, a, b);
  Shape joined = shape_resized(b->shape, 2, a->shape.size[2]),
        result = shape_resized(b->shape, 0, a->shape.size[0]);
  joined.size[1] *= b->shape.size[2] / a->shape.size[2];
  return reshape(binary(OP_MATMUL, a, reshape(b, &joined)), &result);
}

// -Inf where the key comes after the query. Equal columns, read as if they were one element
// shorter, each move down by a row.
static Node *hide_later(Node *x, const Shape *scores) {
  int64_t keys = scores->size[0], queries = scores->size[1], height = keys + queries;
  if (keys < 2) return x;
  Shape run = shape_vector(keys - 1), columns = shape_matrix(height, queries),
        all = shape_vector(height * queries), shorter = shape_matrix(height - 1, queries);
  Node *ones = expand(number(x, 1), &run);
  Node *column = build(OP_PAD, &ones, 1, (Attributes){.start = 1, .length = height});
  Node *moved = slice(reshape(expand(column, &columns), &all), 0, 0, shape_count(&shorter));
  return choose(slice(reshape(moved, &shorter), 0, 0, keys), number(x, -INFINITY), x);
}

static Node *weights_of(Node *scores, Node *mask, const Attributes *given) {
  if (!scores) return NULL;
  if (!given->has_mask) {
    return unary(OP_SOFTMAX, given->is_causal ? hide_later(scores, &scores->shape) : scores);
  }
  if (given->is_causal) mask = hide_later(mask, &scores->shape);
  Node *seen = sum_columns(is_zero(binary(OP_EQUAL, mask, number(mask, -INFINITY))));
  return multiply(unary(OP_SOFTMAX, add(scores, mask)), greater(seen, number(seen, 0)));
}

static Node *plain_attention(Node **x, const Attributes *given) {
  Node *scores = shared_product(permuted(x[ATTEND_K], 2, 0, 1),
                                permuted(multiply(x[ATTEND_Q], x[ATTEND_SCALE]), 0, 2, 1));
  if (given->is_capped) {
    scores = multiply(unary(OP_TANH, divide(scores, x[ATTEND_CAP])), x[ATTEND_CAP]);
  }
  Node *weights = weights_of(scores, x[ATTEND_MASK], given);
  if (given->drops) weights = only_if(x[ATTEND_KEPT], multiply(weights, x[ATTEND_KEPT]));
  return permuted(shared_product(permuted(x[ATTEND_V], 0, 2, 1), weights), 0, 2, 1);
}

// Whether the plain form is faster, and its scores are small. The kernels work on many queries at
// once, and a GPU is idle while only a few blocks of them go through a long row of keys.
static bool has_few_queries(const Node *q, int64_t keys) {
  enum { FEWEST_QUERIES = 8, FILLS_A_GPU = 8192, SHORT_ROW = 128, FEW_SCORES = 1 << 24 };
  int64_t in_all = shape_span(&q->shape, 1, MAX_AXES) * q->shape.members;
  return q->shape.size[2] < FEWEST_QUERIES ||
         (q->function->module->is_for_gpu && keys > SHORT_ROW && in_all < FILLS_A_GPU &&
          in_all * keys <= FEW_SCORES);
}

EXPANSION(expand_attention) {
  bool is_plain = attributes->is_capped || attributes->drops ||
                  x[ATTEND_Q]->function->module->is_for_export ||
                  has_few_queries(x[ATTEND_Q], x[ATTEND_K]->shape.size[2]);
  for (int i = ATTEND_K; i <= ATTEND_V; i++) {
    is_plain |= shape_count(&x[i]->shape) == 0 || x[i]->shape.size[0] > DEEPEST_HEAD;
  }
  return is_plain ? plain_attention(x, attributes)
                  : build(OP_ATTEND, x, ATTEND_SCALE + 1, *attributes);
}

// ---- Gradients ----

// The part of `all`, which is like OP_ATTEND_BACKWARD's result for the operands `x`, that belongs
// to x[operand].
static Node *part_for(Node *all, Node *const *x, int operand) {
  int64_t start = 0;
  Shape part = {0};
  for (int i = ATTEND_Q; i <= operand; i++) {
    part = shape_of_part(&x[ATTEND_Q]->shape, &x[i]->shape);
    start += shape_count(&part);
  }
  return reshape(slice(all, 0, start - shape_count(&part), shape_count(&part)), &part);
}

// With an axis for the heads that share each of x's, of size 1 in `x` itself.
static Node *by_group(Node *y, const Shape *x) {
  if (!y) return NULL;
  const int64_t *size = y->shape.size;
  return reshape(y,
                 &(Shape){{size[0], size[1] / x->size[1], x->size[1], size[2], size[3], 1}, 1, 5});
}

// Nodes with the values of `y`'s operands, which nothing else uses and no two members share.
static bool copy_operands(const Node *y, Node **copies) {
  for (int i = 0; i < y->operand_count; i++) {
    if (!(copies[i] = unary(OP_COPY, spread(y->operands[i], y->shape.members)))) return false;
  }
  return true;
}

static Node *pulled_back(Node *y, Node *g, Node *x) {
  Node *gradient = NULL;
  if (!y || !g || !x || !pull_back(&(Seed){y, g}, 1, &x, 1, &gradient)) return NULL;
  return gradient ? gradient : zeros_like(x, &x->shape);
}

// The gradients for q, k and v build the same node, which the compiler keeps once.
Node *gradient_of_attend(Node *y, Node *g, int operand) {
  Node *x[ATTEND_G + 1] = {[ATTEND_Y] = y, [ATTEND_G] = g};
  if (operand == ATTEND_MASK) {
    return copy_operands(y, x) ? pulled_back(plain_attention(x, &y->attributes), g, x[ATTEND_MASK])
                               : NULL;
  }
  memcpy((void *)x, (void *)y->operands, ATTEND_Y * sizeof(Node *));
  Node *part =
      part_for(build(OP_ATTEND_BACKWARD, x, LENGTH_OF(x), y->attributes), y->operands, operand);
  Shape shape = shape_resized(x[operand]->shape, 3, y->shape.size[3]);
  if (shape.size[1] == y->shape.size[1]) return part;
  part = by_group(part, &shape);
  return reshape(build(OP_SUM, &part, 1, (Attributes){.axis = 1, .axis_count = 1}), &shape);
}

// The plain form's gradients, weighted by `g` and added up, are differentiated once more.
Node *gradient_of_attend_backward(Node *y, Node *g, int operand) {
  Node *x[ATTEND_G + 1] = {0}, *whole[ATTEND_SCALE + 1];
  if (!copy_operands(y, x)) return NULL;
  for (int i = 0; i <= ATTEND_SCALE; i++) whole[i] = x[i];
  for (int i = ATTEND_Q; i <= ATTEND_V; i++) {
    Shape part = shape_of_part(&x[ATTEND_Q]->shape, &x[i]->shape);
    Node *like = by_group(part_for(g, x, i), &x[i]->shape);
    whole[i] = like ? reshape(expand(by_group(x[i], &x[i]->shape), &like->shape), &part) : NULL;
  }
  Node *result = plain_attention(whole, &y->attributes), *total = number(y, 0);
  for (int i = ATTEND_Q; i <= ATTEND_V; i++) {
    Node *first = pulled_back(result, x[ATTEND_G], whole[i]);
    total = add(total, sum_all(multiply(first, part_for(g, x, i))));
  }
  return pulled_back(total, number(y, 1), x[operand]);
}

// ---- Populations ----

// The members' samples follow each other. An operand with only one of both still broadcasts.
Node *map_attend(const Node *node, Node **operands) {
  int64_t members = node->shape.members, samples = node->operands[ATTEND_Q]->shape.size[3];
  for (int i = 0; i < node->operand_count; i++) {
    Shape shape = operands[i]->shape;
    if (i > ATTEND_Q && shape_span(&shape, 3, MAX_AXES) == 1) continue;
    shape = shape_resized(shape_resized(shape, 3, samples), LAST_AXIS, members);
    Shape joined = shape_resized(shape_resized(shape, 3, samples * members), LAST_AXIS, 1);
    if (!(operands[i] = reshape(expand(operands[i], &shape), &joined))) return NULL;
  }
  Node *all = map_as_it_is(node, operands), *parts[ATTEND_V + 1];
  Shape result = shape_resized(node->shape, LAST_AXIS, members);
  if (node->op == OP_ATTEND) return reshape(all, &result);
  for (int i = ATTEND_Q; i <= ATTEND_V; i++) {
    Shape each = shape_of_part(&node->operands[ATTEND_Q]->shape, &node->operands[i]->shape);
    result.size[0] = shape_count(&each);
    parts[i] = reshape(part_for(all, operands, i), &result);
  }
  return build(OP_CONCAT, parts, LENGTH_OF(parts), NO_ATTRIBUTES);
}
