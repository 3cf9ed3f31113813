// Attention's kernels against its plain form, whose ops have references of their own. Dropout that
// keeps every weight asks for that form.
#include "support.h"

typedef enum { NO_MASK, BY_KEY, BY_QUERY, BY_PAIR, BY_ALL } Masking;

typedef struct {
  int64_t depth, value_depth, heads, key_heads, queries, keys, samples, key_samples;
  Masking masking;
  bool is_causal;
  unsigned with_members; // a bit for each operand
} Case;

enum { TENSORS = ATTEND_MASK + 1 };

// The result, and then each operand's gradient.
static void attend(const Case *test, Tensor **x, Tensor *weights, bool is_plain, Array *results) {
  Operand operands[] = {{x[0], 0}, {x[1], 0}, {x[2], 0}, {x[3], 0}, {0, 0.25}, {0, 0}, {0, 1}};
  Attributes attributes = {
      .is_causal = test->is_causal, .has_mask = test->masking != NO_MASK, .drops = is_plain};
  tape_set_recording(true);
  Call call = {is_plain ? OP_ATTENTION : OP_ATTEND, operands,
               1 + (is_plain ? ATTEND_KEPT : ATTEND_SCALE), attributes, .name = "attention"};
  Tensor *y = keep(call_op(&call));
  Tensor *loss = make(OP_SUM, ALL_AXES, make(OP_MULTIPLY, NO_ATTRIBUTES, y, weights, NULL), 0, 0);
  tape_set_recording(false);
  Tensor *gradients[TENSORS];
  gradients_of(loss, x, TENSORS, gradients, true);
  results[0] = array_of(y);
  for (int i = 0; i < TENSORS; i++) results[1 + i] = array_of(gradients[i] ? gradients[i] : x[i]);
}

// It hides a third of the keys, and all of them from the second query or sample.
static Tensor *random_mask(const Case *test, int64_t members) {
  const Shape shapes[] = {[NO_MASK] = SHAPE(1),
                          [BY_KEY] = SHAPE(test->keys, 1, 1, test->samples),
                          [BY_QUERY] = SHAPE(1, test->queries),
                          [BY_PAIR] = SHAPE(test->keys, test->queries),
                          [BY_ALL] = SHAPE(test->keys, test->queries, test->heads, test->samples)};
  Array mask = array_random(shape_with_members(shapes[test->masking], members), -2, 2);
  for (int64_t i = 0; test->masking != NO_MASK && i < shape_count(&mask.shape); i++) {
    if (random_below(3) == 0 || i / mask.shape.size[0] == 1) mask.data[i] = -INFINITY;
  }
  Tensor *tensor = tensor_of(&mask);
  tensor->requires_grad = test->masking != NO_MASK;
  free(mask.data);
  return tensor;
}

static void run(const Case *test, int number) {
  const Shape shapes[] = {SHAPE(test->depth, test->heads, test->queries, test->samples),
                          SHAPE(test->depth, test->key_heads, test->keys, test->key_samples),
                          SHAPE(test->value_depth, test->key_heads, test->keys, test->key_samples)};
  Tensor *x[TENSORS];
  for (int i = 0; i < TENSORS; i++) {
    int64_t members = (test->with_members >> i) & 1 ? 3 : 1;
    x[i] = i == ATTEND_MASK ? random_mask(test, members)
                            : tensor_random(shape_with_members(shapes[i], members), true);
  }
  Tensor *weights = tensor_random(shape_resized(shapes[0], 0, test->value_depth), false);
  Array got[1 + TENSORS], expected[1 + TENSORS], shared[1 + TENSORS];
  int threads = cpu_thread_count();
  cpu_set_thread_count(1);
  attend(test, x, weights, false, got);
  attend(test, x, weights, true, expected);
  cpu_set_thread_count(3);
  attend(test, x, weights, false, shared);
  cpu_set_thread_count(threads);
  for (int i = 0; i <= TENSORS; i++) {
    double error = difference(&got[i], &expected[i], 1) / precision();
    CHECK(error < 200, "attention %d: result %d is off by %g roundings", number, i, error);
    CHECK(difference(&got[i], &shared[i], 1) == 0, "threads change attention %d", number);
    free(got[i].data), free(expected[i].data), free(shared[i].data);
  }
  release_made();
}

void test_attention(void) {
  static const Case cases[] = {
      {1, 1, 1, 1, 8, 1, 1, 1, NO_MASK, false, 0},
      {8, 8, 2, 2, 70, 33, 3, 3, BY_KEY, false, 0},
      {8, 8, 2, 2, 70, 90, 2, 2, NO_MASK, true, 0},
      {5, 35, 4, 2, 17, 41, 2, 1, BY_ALL, true, 0},
      {35, 5, 3, 1, 19, 300, 1, 1, BY_PAIR, false, 0}, // two blocks of keys on a CPU
      {68, 40, 1, 1, 70, 65, 1, 1, BY_KEY, true, 0},   // large blocks on a GPU
      {3, 2, 1, 1, 330, 290, 1, 1, NO_MASK, true, 0},  // and a head in parts
      {3, 2, 1, 1, 260, 9, 1, 1, BY_QUERY, false, 0},
      {8, 8, 2, 2, 9, 11, 3, 3, BY_KEY, false, 1U << ATTEND_K},
      {8, 8, 2, 2, 9, 11, 3, 1, BY_KEY, false, 1U << ATTEND_Q | 1U << ATTEND_MASK}};
  seed_random(5);
  for (int i = 0; i < LENGTH_OF(cases); i++) run(&cases[i], i);
}
