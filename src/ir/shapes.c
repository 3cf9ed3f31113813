// Shape rules. Their messages reach the user behind the name of the function that was called.
#include "base/failure.h"
#include "base/memory.h"
#include "ir/rules.h"

static bool mismatch(const char *problem, const Shape *a, const Shape *b) {
  return FAIL(FAILURE_SHAPE, "%s: %s and %s", problem, shape_text(a).text, shape_text(b).text);
}

static int axis_of(const Signature *signature) { return (int)signature->attributes->axis; }

bool shape_of_scalar(const Signature *signature, Shape *result) {
  (void)signature;
  *result = shape_scalar();
  return true;
}

bool shape_of_total(const Signature *signature, Shape *result) {
  *result = shape_scalar();
  if (signature->attributes->keeps_last_axis) {
    result->size[LAST_AXIS] = signature->operands[0]->size[LAST_AXIS];
  }
  return true;
}

bool shape_to_members(const Signature *signature, Shape *result) {
  const Shape *x = signature->operands[0];
  *result = shape_with_members(shape_resized(*x, LAST_AXIS, 1), x->size[LAST_AXIS]);
  return x->members == 1 || FAIL(FAILURE_SHAPE, "%s has members already", shape_text(x).text);
}

bool shape_from_members(const Signature *signature, Shape *result) {
  const Shape *x = signature->operands[0];
  *result = shape_with_members(shape_resized(*x, LAST_AXIS, x->members), 1);
  return x->size[LAST_AXIS] == 1 ||
         FAIL(FAILURE_SHAPE, "%s has no axis left for its members", shape_text(x).text);
}

bool shape_of_first(const Signature *signature, Shape *result) {
  *result = *signature->operands[0];
  return true;
}

bool shape_of_source(const Signature *signature, Shape *result) {
  *result = signature->attributes->shape;
  return shape_check(result);
}

static bool shape_given(const Signature *signature, Shape *result) {
  *result = shape_with_members(signature->attributes->shape, 1);
  return shape_check(result);
}

bool shape_of_equals(const Signature *signature, Shape *result) {
  *result = *signature->operands[0];
  return shape_equal(result, signature->operands[1]) ||
         mismatch("the shapes differ", result, signature->operands[1]);
}

bool shape_of_broadcast(const Signature *signature, Shape *result) {
  *result = *signature->operands[0];
  for (int i = 1; i < signature->count; i++) {
    Shape so_far = *result;
    const Shape *next = signature->operands[i];
    if (shape_equal(result, next) && result->rank >= next->rank) continue;
    if (!shape_broadcast(result, next)) {
      return mismatch("the shapes do not broadcast", &so_far, next);
    }
    if (!shape_check(result)) return false;
  }
  return true;
}

static bool stretches_to(const Shape *shape, const Shape *target) {
  Shape stretched = *shape;
  return shape_broadcast(&stretched, target) && shape_equal(&stretched, target);
}

bool shape_of_reshape(const Signature *signature, Shape *result) {
  const Shape *x = signature->operands[0];
  if (!shape_given(signature, result)) return false;
  return shape_count(result) == shape_count(x) ||
         FAIL(FAILURE_SHAPE, "%s does not hold the %.0f elements of x, which is %s",
              shape_text(result).text, (double)shape_count(x), shape_text(x).text);
}

bool shape_of_expand(const Signature *signature, Shape *result) {
  if (!shape_given(signature, result)) return false;
  return stretches_to(signature->operands[0], result) ||
         mismatch("the shapes do not broadcast", signature->operands[0], result);
}

bool shape_of_permute(const Signature *signature, Shape *result) {
  unsigned taken = 0;
  *result = shape_matrix(1, 1);
  for (int axis = 0; axis < MAX_AXES; axis++) {
    int64_t source = signature->attributes->order[axis];
    if (source < 0 || source >= MAX_AXES || (taken >> source) & 1) {
      return FAIL(FAILURE_ARGUMENT, "the axes are not a permutation");
    }
    taken |= 1U << source;
    result->size[axis] = signature->operands[0]->size[source];
  }
  return true;
}

static bool check_window(int axis, int64_t start, int64_t length, const Shape *whole) {
  if (start >= 0 && length >= 0 && length <= whole->size[axis] - start) return true;
  const char *unit = axis == 0 ? "rows" : axis == 1 ? "columns" : "positions";
  return FAIL(FAILURE_SHAPE, "%s %.0f..%.0f (from 0) are outside x, which is %s", unit,
              (double)start, (double)start + (double)length - 1, shape_text(whole).text);
}

bool shape_of_slice(const Signature *signature, Shape *result) {
  const Attributes *given = signature->attributes;
  *result = shape_resized(*signature->operands[0], given->axis, given->length);
  return check_window(axis_of(signature), given->start, given->length, signature->operands[0]);
}

bool shape_of_pad(const Signature *signature, Shape *result) {
  const Shape *x = signature->operands[0];
  int axis = axis_of(signature);
  *result = shape_resized(*x, axis, signature->attributes->length);
  return shape_check(result) &&
         check_window(axis, signature->attributes->start, x->size[axis], result);
}

bool shape_of_matmul(const Signature *signature, Shape *result) {
  const Shape *a = signature->operands[0], *b = signature->operands[1];
  if (a->size[1] != b->size[0]) return mismatch("the inner sizes differ", a, b);
  Shape other = shape_resized(*b, 0, 1);
  *result = shape_resized(*a, 1, 1);
  result->rank = larger(result->rank, 2);
  if (!shape_broadcast(result, &other)) return mismatch("the batch sizes do not broadcast", a, b);
  int batch_axes = 0;
  for (int axis = 2; axis < MAX_AXES; axis++) batch_axes += result->size[axis] != 1;
  return batch_axes <= 2 ? shape_check(result) : mismatch("more than two axes hold batches", a, b);
}

bool shape_of_dense(const Signature *signature, Shape *result) {
  if (!shape_of_matmul(signature, result)) return false;
  return stretches_to(signature->operands[2], result) ||
         mismatch("the bias does not fit the product", signature->operands[2], result);
}

bool shape_of_sum(const Signature *signature, Shape *result) {
  *result = *signature->operands[0];
  for (int i = 0; i < signature->attributes->axis_count; i++) {
    result->size[axis_of(signature) + i] = 1;
  }
  return true;
}

static bool check_not_empty(const Shape *x, int axis) {
  return x->size[axis] > 0 ||
         FAIL(FAILURE_SHAPE, "x is %s: there is nothing to pick", shape_text(x).text);
}

bool shape_of_argmax(const Signature *signature, Shape *result) {
  *result = shape_resized(*signature->operands[0], axis_of(signature), 1);
  return check_not_empty(signature->operands[0], axis_of(signature));
}

bool shape_of_concat(const Signature *signature, Shape *result) {
  const Shape *a = signature->operands[0];
  int axis = axis_of(signature);
  *result = *a;
  for (int i = 1; i < signature->count; i++) {
    const Shape *b = signature->operands[i];
    Shape others = shape_resized(*b, axis, a->size[axis]);
    result->size[axis] += b->size[axis];
    if (shape_equal(a, &others)) continue;
    if (axis != 0 || a->size[1] == b->size[1]) return mismatch("the other sizes differ", a, b);
    return FAIL(FAILURE_SHAPE, "a has %.0f columns, b has %.0f (they are %s and %s)",
                (double)a->size[1], (double)b->size[1], shape_text(a).text, shape_text(b).text);
  }
  return shape_check(result);
}

// An index has no axes before `axis`; after it, it has those of `x` or none.
static bool check_index(const Shape *index, const Shape *x, int axis) {
  Shape shared = shape_scalar(), separate = *x;
  for (int i = 0; i < axis; i++) separate.size[i] = 1;
  shared.size[axis] = separate.size[axis] = index->size[axis];
  return shape_equal(index, &shared) || shape_equal(index, &separate) ||
         mismatch("the index does not fit x", index, x);
}

bool shape_of_gather(const Signature *signature, Shape *result) {
  const Shape *x = signature->operands[0], *index = signature->operands[1];
  int axis = axis_of(signature);
  *result = shape_resized(*x, axis, index->size[axis]);
  return check_index(index, x, axis) && check_not_empty(x, axis) && shape_check(result);
}

// Scattering is gathering backwards: x must be what a gather from `table` would give.
static bool check_scatter(const Signature *signature, const Shape *table) {
  Signature gather = {(const Shape *[]){table, signature->operands[1]}, 2, signature->attributes};
  Shape expected;
  if (!shape_of_gather(&gather, &expected)) return false;
  return shape_equal(&expected, signature->operands[0]) ||
         FAIL(FAILURE_SHAPE, "x is %s, expected %s", shape_text(signature->operands[0]).text,
              shape_text(&expected).text);
}

bool shape_of_scatter_add(const Signature *signature, Shape *result) {
  *result =
      shape_resized(*signature->operands[0], axis_of(signature), signature->attributes->length);
  return shape_check(result) && check_scatter(signature, result);
}

bool shape_of_scatter_into(const Signature *signature, Shape *result) {
  *result = *signature->operands[2];
  return check_scatter(signature, result);
}

// The target may stretch to the prediction, but not the other way: a row against a column would
// silently average over every pair.
bool shape_of_errors(const Signature *signature, Shape *result) {
  const Shape *prediction = signature->operands[0], *target = signature->operands[1];
  *result = *prediction;
  return stretches_to(target, prediction) ||
         mismatch("the prediction and the target differ in shape", prediction, target);
}

bool shape_of_loss(const Signature *signature, Shape *result) {
  if (!shape_of_errors(signature, result)) return false;
  *result = shape_scalar();
  return true;
}

bool shape_of_column_sums(const Signature *signature, Shape *result) {
  if (!shape_of_broadcast(signature, result)) return false;
  result->size[0] = 1;
  return true;
}

bool shape_of_class_loss(const Signature *signature, Shape *result) {
  const Shape *logits = signature->operands[0], *classes = signature->operands[1];
  Shape expected = shape_resized(*logits, 0, 1);
  *result = shape_scalar();
  return check_not_empty(logits, 0) &&
         (shape_equal(classes, &expected) ||
          mismatch("the logits and the classes differ in number", logits, classes));
}

bool shape_of_uniform(const Signature *signature, Shape *result) {
  const Shape *key = signature->operands[0];
  int64_t rows = signature->attributes->rows, columns = signature->attributes->columns;
  *result = shape_resized(shape_resized(*key, 0, rows), 1, columns);
  if (key->size[0] != 2 || key->size[1] != 1) {
    return FAIL(FAILURE_SHAPE, "key must be two numbers, not %s", shape_text(key).text);
  }
  return shape_check(result) && (rows * columns <= UINT32_MAX ||
                                 FAIL(FAILURE_SHAPE, "one key gives fewer than 2^32 numbers"));
}

// ---- Windows ----

static const Window *window_of(const Signature *signature) {
  return &signature->attributes->window;
}

// A batch of the images that go into a window op, or of those that come out.
static Shape images(const Signature *signature, bool are_results) {
  const Window *window = window_of(signature);
  int64_t rows = are_results ? area_of(window->result) * window->filters
                             : area_of(window->size) * window->channels;
  return shape_matrix(rows, signature->operands[0]->size[1]);
}

static Shape filters(const Window *window) {
  return shape_matrix(window->filters, area_of(window->kernel) * window->channels);
}

static bool check_is(const char *name, const Shape *shape, Shape expected) {
  if (shape_equal(shape, &expected)) return true;
  int axis = shape->size[0] == expected.size[0];
  return FAIL(FAILURE_SHAPE, "%s has %.0f %s: it is %s, but must be %s", name,
              (double)shape->size[axis], axis ? "columns" : "rows", shape_text(shape).text,
              shape_text(&expected).text);
}

bool shape_of_convolve(const Signature *signature, Shape *result) {
  *result = images(signature, true);
  return check_is("x", signature->operands[0], images(signature, false)) &&
         check_is("weight", signature->operands[1], filters(window_of(signature))) &&
         shape_check(result);
}

bool shape_of_to_input(const Signature *signature, Shape *result) {
  *result = images(signature, false);
  return check_is("the gradient", signature->operands[0], images(signature, true)) &&
         check_is("weight", signature->operands[1], filters(window_of(signature)));
}

bool shape_of_to_weight(const Signature *signature, Shape *result) {
  *result = filters(window_of(signature));
  return check_is("the gradient", signature->operands[0], images(signature, true)) &&
         check_is("x", signature->operands[1], images(signature, false));
}

bool shape_of_convolution(const Signature *signature, Shape *result) {
  Shape bias = shape_matrix(window_of(signature)->filters, 1);
  if (!shape_of_convolve(signature, result)) return false;
  return shape_equal(signature->operands[2], &bias) ||
         FAIL(FAILURE_SHAPE, "bias must be %s, not %s", shape_text(&bias).text,
              shape_text(signature->operands[2]).text);
}

bool shape_of_max_pool(const Signature *signature, Shape *result) {
  *result = images(signature, true);
  return check_is("x", signature->operands[0], images(signature, false));
}

bool shape_of_window_argmax(const Signature *signature, Shape *result) {
  const Window *window = window_of(signature);
  *result =
      shape_matrix(area_of(window->result), window->channels * signature->operands[0]->size[1]);
  return check_is("x", signature->operands[0], images(signature, false));
}

// ---- Matrices ----

bool shape_of_square(const Signature *signature, Shape *result) {
  *result = *signature->operands[0];
  return result->size[0] == result->size[1] ||
         FAIL(FAILURE_SHAPE, "%s is not square", shape_text(result).text);
}

bool shape_of_solution(const Signature *signature, Shape *result) {
  const Shape *b = signature->operands[1];
  if (!shape_of_square(signature, result)) return false;
  *result = shape_resized(*result, 1, b->size[1]);
  return shape_equal(result, b) || mismatch("the two sides do not fit", signature->operands[0], b);
}

bool shape_of_determinant(const Signature *signature, Shape *result) {
  if (!shape_of_square(signature, result)) return false;
  *result = shape_resized(shape_resized(*result, 0, 2), 1, 1);
  return true;
}
