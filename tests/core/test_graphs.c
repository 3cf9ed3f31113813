// Seeded random graphs give the same values and gradients however they are run.
#include "support.h"

enum { LEAVES = 4, STEPS = 40, RESULTS = LEAVES + 2, SIDE = 6 };

typedef enum { EAGER_UNFUSED, EAGER, DEFERRED, RECORDED, WAY_COUNT } Way;

static bool is_square(const Tensor *x) { return shape_count(&x->shape) == (int64_t)SIDE * SIDE; }

// Every value is a square, a row, a column or a scalar, so that any two broadcast.
static Tensor *random_step(Tensor *a, Tensor *b, Tensor *c) {
  static const Op unary[] = {OP_TANH,     OP_SIGMOID,     OP_NEGATE, OP_SIN,
                             OP_SOFTPLUS, OP_LOG_SOFTMAX, OP_COPY,   OP_DETACH};
  static const Op binary[] = {OP_ADD, OP_SUBTRACT, OP_MULTIPLY};
  int axis = random_below(2);
  switch (random_below(9)) {
  case 0:
  case 1: return make(unary[random_below(LENGTH_OF(unary))], NO_ATTRIBUTES, a, NULL, NULL);
  case 2: return make(OP_PERMUTE, TRANSPOSED, a, NULL, NULL);
  case 3: return make(OP_MEAN, (Attributes){.axis = axis, .axis_count = 1}, a, NULL, NULL);
  case 4:
    return make(OP_SLICE, (Attributes){.axis = axis, .start = a->shape.size[axis] / 2, .length = 1},
                a, NULL, NULL);
  case 5:
    return make(OP_TANH, NO_ATTRIBUTES, make(OP_MULTIPLY_ADD, NO_ATTRIBUTES, a, b, c), NULL, NULL);
  case 6:
    if (is_square(a) && is_square(b)) {
      return make(OP_DENSE, (Attributes){.activation = axis ? OP_TANH : OP_SIGMOID}, a, b, c);
    }
    return make(OP_ADD, NO_ATTRIBUTES, a, b, NULL);
  default: return make(binary[random_below(LENGTH_OF(binary))], NO_ATTRIBUTES, a, b, NULL);
  }
}

// The results are the loss, one value from the middle, and the leaves' gradients.
static void build(uint64_t seed, Tensor *const *leaves, Tensor **results, bool fuses) {
  Tensor *values[LEAVES + STEPS];
  memcpy(values, leaves, LEAVES * sizeof(Tensor *));
  seed_random(seed);
  tape_clear();
  tape_set_recording(true);
  for (int count = LEAVES; count < LEAVES + STEPS; count++) {
    Tensor *a = values[count - 1 - random_below(3)], *b = values[random_below(count)];
    values[count] = random_step(a, b, values[random_below(count)]);
  }
  Tensor *total = values[LEAVES + STEPS - 1];
  for (int i = 0; i < LEAVES + STEPS; i += i < LEAVES ? 1 : 5) {
    total = make(OP_ADD, NO_ATTRIBUTES, total, values[i], NULL);
  }
  results[0] = make(OP_MEAN, ALL_AXES, total, NULL, NULL);
  results[1] = values[LEAVES + STEPS / 2];
  tape_set_recording(false);
  gradients_of(results[0], leaves, LEAVES, results + 2, fuses);
}

static void run(Way way, uint64_t seed, Tensor *const *leaves, Array *values) {
  Tensor *results[RESULTS];
  modes.graph_mode = way == DEFERRED;
  Recording *recording = way == RECORDED ? start_recording() : NULL;
  build(seed, leaves, results, way != EAGER_UNFUSED);
  if (recording) {
    for (int i = 0; i < RESULTS; i++) MUST(recording_add_output(recording, results[i]));
    MUST(recording_finish(recording) && recording_replay(recording, 1, NULL, NULL));
  }
  for (int i = 0; i < RESULTS; i++) {
    values[i] = array_of(recording ? recording_output(recording, i) : results[i]);
  }
  recording_free(recording);
  modes.graph_mode = false;
}

void test_random_graphs(void) {
  // A GPU compiles a pipeline for each chain of a recording.
  uint64_t graphs = modes.place.device->is_host ? 150 : 40,
           recorded = modes.place.device->is_host ? graphs : 4;
  for (uint64_t seed = 0; seed < graphs; seed++) {
    seed_random(seed);
    const Shape shapes[LEAVES] = {SHAPE(SIDE), SHAPE(1, SIDE), SHAPE(SIDE, SIDE),
                                  SHAPE(SIDE, SIDE)};
    Tensor *leaves[LEAVES];
    for (int i = 0; i < LEAVES; i++) leaves[i] = tensor_random(shapes[i], true);
    Array expected[RESULTS], got[RESULTS];
    run(EAGER_UNFUSED, seed, leaves, expected);
    for (Way way = EAGER; way < (seed < recorded ? WAY_COUNT : RECORDED); way++) {
      run(way, seed, leaves, got);
      for (int i = 0; i < RESULTS; i++) {
        double error = difference(&got[i], &expected[i], 1) / precision();
        CHECK(error < 200, "graph %d, way %d: result %d is off by %g roundings", (int)seed, way, i,
              error);
        free(got[i].data);
      }
    }
    for (int i = 0; i < RESULTS; i++) free(expected[i].data);
    release_made();
  }
}
